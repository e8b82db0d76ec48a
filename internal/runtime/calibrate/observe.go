package calibrate

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
)

const (
	// runTokens consecutive tokens keep their distances when they are moved.
	runTokens = 128
	// sampleTokens of each head are kept, in whole runs, to measure formats on.
	sampleTokens = 3 * runTokens
)

// observer gathers what the layers' projections look like after RoPE.
//
// RoPE's slow pairs barely turn within a window, so moments taken at the tokens'
// own positions would be wrong for later ones. Projections hardly depend on position
// before RoPE, so each run of tokens is moved to another place below the horizon.
type observer struct {
	layers        []layerObserver
	sink, horizon int
	// One run in sampleEvery is kept.
	sampleEvery int
}

type layerObserver struct {
	model.Attention
	// position is that of the next row in its window, and tokens counts those gathered.
	position, tokens int
	heads            []headObserver
}

type headObserver struct {
	keySum []float64
	// querySums and lengthSums are those of the group's queries before RoPE, and of their pairs.
	querySums, lengthSums []float64
	keys, queries         *mat.SymDense
	sample                sample
}

// sample is some of a head's keys, after RoPE, and values, as [token][channel].
type sample struct{ keys, values []float64 }

func newObserver(layers []model.Attention, sink, horizon, tokens int) *observer {
	o := &observer{sink: sink, horizon: horizon, sampleEvery: max(tokens/sampleTokens, 1)}
	for _, layer := range layers {
		d, heads := layer.HeadDim, make([]headObserver, layer.KVHeads)
		for i := range heads {
			heads[i] = headObserver{keySum: make([]float64, d), keys: mat.NewSymDense(d, nil), queries: mat.NewSymDense(d, nil)}
			channels := layer.Heads / layer.KVHeads * d
			heads[i].querySums, heads[i].lengthSums = make([]float64, channels), make([]float64, channels/2)
		}
		o.layers = append(o.layers, layerObserver{Attention: layer, heads: heads})
	}
	return o
}

func (o *observer) startWindow() {
	for i := range o.layers {
		o.layers[i].position = 0
	}
}

// observe takes a layer's next rows: [row][query, key and value heads][channel].
func (o *observer) observe(layer int, qkv []float32) {
	l := &o.layers[layer]
	d, group := l.HeadDim, l.Heads/l.KVHeads
	width := (l.Heads + 2*l.KVHeads) * d
	sunk := min(max(o.sink-l.position, 0), len(qkv)/width)
	l.position += len(qkv) / width

	queries, keys := make([][]float64, l.KVHeads), make([][]float64, l.KVHeads)
	for narrow := range slices.Chunk(qkv[sunk*width:], width) {
		row := widen(narrow)
		l.addCentres(row)
		turn(row[:(l.Heads+l.KVHeads)*d], &l.Attention, o.place(l.tokens))
		for i := range l.heads {
			head, key := &l.heads[i], row[(l.Heads+i)*d:][:d]
			queries[i], keys[i] = append(queries[i], row[i*group*d:][:group*d]...), append(keys[i], key...)
			floats.Add(head.keySum, key)
			if s := &head.sample; l.tokens/runTokens%o.sampleEvery == 0 && len(s.keys) < sampleTokens*d {
				s.keys, s.values = append(s.keys, key...), append(s.values, row[(l.Heads+l.KVHeads+i)*d:][:d]...)
			}
		}
		l.tokens++
	}
	for i := range l.heads {
		addOuter(l.heads[i].keys, keys[i])
		addOuter(l.heads[i].queries, queries[i])
	}
}

// addCentres takes a row before RoPE.
func (l *layerObserver) addCentres(row []float64) {
	pairs := l.HeadDim / 2
	for i := range l.heads {
		head := &l.heads[i]
		queries := row[i*len(head.querySums):][:len(head.querySums)]
		floats.Add(head.querySums, queries)
		for n := range head.lengthSums {
			query := queries[n/pairs*l.HeadDim:]
			a, b := kvplan.PairChannels(n%pairs, len(l.RopeFrequencies))
			head.lengthSums[n] += math.Hypot(query[a], query[b])
		}
	}
}

// place returns where the nth token is moved. The golden ratio spreads the runs evenly.
func (o *observer) place(n int) int {
	_, fraction := math.Modf(float64(n/runTokens) * math.Phi)
	return int(fraction*float64(max(o.horizon-runTokens, 0))) + n%runTokens
}

// turn applies RoPE to every head of a row.
func turn(heads []float64, a *model.Attention, position int) {
	pairs, scale := len(a.RopeFrequencies), float64(cmp.Or(a.RopeScale, 1))
	for i, frequency := range a.RopeFrequencies {
		sin, cos := math.Sincos(float64(float32(position) * frequency))
		sin, cos = sin*scale, cos*scale
		for x := range slices.Chunk(heads, a.HeadDim) {
			x[i], x[i+pairs] = x[i]*cos-x[i+pairs]*sin, x[i+pairs]*cos+x[i]*sin
		}
	}
}

func addOuter(sum *mat.SymDense, rows []float64) {
	if d := sum.SymmetricDim(); len(rows) > 0 {
		sum.SymRankK(sum, 1, mat.NewDense(len(rows)/d, d, rows).T())
	}
}

func (o *observer) calibration() kvplan.Calibration {
	c := make(kvplan.Calibration, len(o.layers))
	for i, l := range o.layers {
		n, group := float64(l.tokens), float64(l.Heads/l.KVHeads)
		for _, head := range l.heads {
			m := kvplan.Moments{Centres: means(head.querySums, n), Lengths: means(head.lengthSums, n)}
			for a, sumA := range head.keySum {
				m.Mean = append(m.Mean, float32(sumA/n))
				for b, sumB := range head.keySum {
					m.Keys = append(m.Keys, float32((head.keys.At(a, b)-sumA*sumB/n)/n))
					m.Queries = append(m.Queries, float32(head.queries.At(a, b)/n/group))
				}
			}
			c[i] = append(c[i], m)
		}
	}
	return c
}

func means(sums []float64, count float64) []float32 {
	result := make([]float32, len(sums))
	for i, sum := range sums {
		result[i] = float32(sum / count)
	}
	return result
}

func widen(values []float32) []float64 {
	wide := make([]float64, len(values))
	for i, x := range values {
		wide[i] = float64(x)
	}
	return wide
}
