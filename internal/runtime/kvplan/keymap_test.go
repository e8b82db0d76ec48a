package kvplan_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	mapDim     = 48
	mapSamples = 256
)

var mapLayer = model.Attention{HeadDim: mapDim}

func mapFormats() map[string]*kernel.Format {
	signs := strings.Repeat("+--+-++-+++--", 40)[:512]
	four := kernel.Coding{Code: kernel.Affine, Bits: 4, Dims: 1, Scale: kernel.PerToken}
	wide := &kernel.Outliers{Channels: 16, Coding: kernel.Coding{Code: kernel.Affine, Bits: 8, Dims: 1, Scale: kernel.PerToken}}
	return map[string]*kernel.Format{
		"plain":         {Coding: four},
		"rotated":       {Coding: four, Signs: signs},
		"basis":         {Coding: four, Basis: kernel.CalibratedBasis, Rank: 32},
		"rotated basis": {Coding: four, Basis: kernel.CalibratedBasis, Rank: 32, Signs: signs},
		"pairs":         {Coding: four, Basis: kernel.RopePairsBasis, Rank: 32},
		"split":         {Coding: four, Outliers: wide},
		"rotated split": {Coding: four, Outliers: wide, Signs: signs},
	}
}

// plantedHead has keys with a bias and a few loud channels, and queries that are
// loud elsewhere. In both, the first third of the RoPE pairs is nearly silent.
func plantedHead() (keys, queries *mat.Dense, moments *kvplan.Moments) {
	random := rand.New(rand.NewPCG(3, 4))
	draw := func(loud int) *mat.Dense {
		m := mat.NewDense(mapSamples, mapDim, nil)
		m.Apply(func(_, channel int, _ float64) float64 {
			switch {
			case channel%(mapDim/2) < mapDim/6:
				return 0.05 * random.NormFloat64()
			case channel%8 == loud:
				return 20 * random.NormFloat64()
			}
			return random.NormFloat64()
		}, m)
		return m
	}
	keys, queries = draw(1), draw(2)
	moments = &kvplan.Moments{Mean: make([]float32, mapDim), Keys: secondMoment(keys), Queries: secondMoment(queries)}
	moments.Mean[20] = 100
	keys.Apply(func(_, channel int, x float64) float64 { return x + float64(moments.Mean[channel]) }, keys)
	return keys, queries, moments
}

func secondMoment(rows *mat.Dense) []float32 {
	var product mat.Dense
	product.Mul(rows.T(), rows)
	var values []float32
	for _, x := range product.RawMatrix().Data {
		values = append(values, float32(x/mapSamples))
	}
	return values
}

func square(values []float32) *mat.Dense {
	m := mat.NewDense(mapDim, mapDim, nil)
	m.Apply(func(i, j int, _ float64) float64 { return float64(values[i*mapDim+j]) }, m)
	return m
}

func newMap(t *testing.T, m *kvplan.Moments, f *kernel.Format, layer model.Attention) *kvplan.KeyMap {
	t.Helper()
	keyMap, err := kvplan.NewKeyMap(m, f, layer)
	if err != nil {
		t.Fatal(err)
	}
	return keyMap
}

func TestKeyMapKeepsScores(t *testing.T) {
	_, _, planted := plantedHead()
	zeros := make([]float32, mapDim*mapDim)
	lopsided := &kvplan.Moments{Mean: planted.Mean, Keys: slices.Clone(zeros), Queries: slices.Clone(zeros)}
	lopsided.Keys[0], lopsided.Queries[mapDim+1] = 1e12, 1e-12
	for _, moments := range []*kvplan.Moments{planted, lopsided, {Mean: planted.Mean, Keys: zeros, Queries: zeros}} {
		for name, format := range mapFormats() {
			m := newMap(t, moments, format, mapLayer)
			var product mat.Dense
			product.Mul(square(m.Keys), square(m.Queries).T())
			if !mat.EqualApprox(&product, mat.NewDiagDense(mapDim, slices.Repeat([]float64{1}, mapDim)), 1e-4) {
				t.Errorf("%s: Keys·Queriesᵀ is not the identity", name)
			}
			if gain := max(mat.Max(square(m.Keys)), mat.Max(square(m.Queries))); gain > 16 {
				t.Errorf("%s: a gain of %g could leave the range of f16", name, gain)
			}
		}
	}
}

// scoreError is the squared error of all scores when keys go through a format.
func scoreError(keys, queries *mat.Dense, f *kernel.Format) float64 {
	const tokens = kernel.TileTokens
	page, stored := make([]float32, tokens*mapDim), make([]float32, tokens*mapDim)
	coder, errs := codec.New(f, true, mapDim, tokens), make([]float64, 0, mapSamples*mapDim)
	for exact := range slices.Chunk(keys.RawMatrix().Data, len(page)) {
		for i, x := range exact {
			page[i] = float32(x)
		}
		if f.Rotated() {
			for row := range slices.Chunk(page, mapDim) {
				codec.NewRotation(f.Signs, mapDim).Forward(row)
			}
		}
		coder.RoundTrip(stored, page)
		if f.Rotated() {
			for row := range slices.Chunk(stored, mapDim) {
				codec.NewRotation(f.Signs, mapDim).Backward(row)
			}
		}
		for i, x := range exact {
			errs = append(errs, float64(stored[i])-x)
		}
	}
	var scores mat.Dense
	scores.Mul(queries, mat.NewDense(mapSamples, mapDim, errs).T())
	return math.Pow(floats.Norm(scores.RawMatrix().Data, 2), 2)
}

func TestKeyMapLowersScoreError(t *testing.T) {
	keys, queries, moments := plantedHead()
	var centred mat.Dense
	centred.Apply(func(_, channel int, x float64) float64 { return x - float64(moments.Mean[channel]) }, keys)
	for name, format := range mapFormats() {
		m := newMap(t, moments, format, mapLayer)
		var mappedKeys, mappedQueries mat.Dense
		mappedKeys.Mul(&centred, square(m.Keys))
		mappedQueries.Mul(queries, square(m.Queries))
		before, after := scoreError(&centred, queries, format), scoreError(&mappedKeys, &mappedQueries, format)
		if !slices.Equal(m.Mean, moments.Mean) || after > before/5 {
			t.Errorf("%s: the error went from %.3g to %.3g, with mean %v", name, before, after, m.Mean)
		}
	}
}

func TestKeyMapKeepsRopePairsTogether(t *testing.T) {
	_, _, moments := plantedHead()
	keys := square(newMap(t, moments, mapFormats()["pairs"], mapLayer).Keys)
	for place := 0; place < mapDim; place += 2 {
		first, second := floats.MaxIdx(mat.Col(nil, place, keys)), floats.MaxIdx(mat.Col(nil, place+1, keys))
		if silent := first < mapDim/6; second != first+mapDim/2 || silent != (place >= 32) {
			t.Errorf("places %d and %d hold channels %d and %d", place, place+1, first, second)
		}
	}
}

func TestKeyMapLeavesTheMeanUnderASoftCap(t *testing.T) {
	_, _, moments := plantedHead()
	m := newMap(t, moments, mapFormats()["plain"], model.Attention{HeadDim: mapDim, SoftCap: 30})
	if !slices.Equal(m.Mean, make([]float32, mapDim)) || moments.Mean[20] != 100 {
		t.Errorf("the map's mean is %v, and the moments' %v", m.Mean, moments.Mean)
	}
	if biased, other := square(m.Keys).At(20, 20), square(m.Keys).At(21, 21); biased > other/2 {
		t.Errorf("the biased channel has gain %g, and its neighbour %g", biased, other)
	}
}

func TestKeyMapRefusesBadMoments(t *testing.T) {
	for name, damage := range map[string]func(*kvplan.Moments){
		"short":      func(m *kvplan.Moments) { m.Queries = m.Queries[1:] },
		"not finite": func(m *kvplan.Moments) { m.Mean[3] = float32(math.NaN()) },
		"negative":   func(m *kvplan.Moments) { m.Keys[0] = -1000 },
		"indefinite": func(m *kvplan.Moments) { m.Keys[1], m.Keys[mapDim] = 1e6, 1e6 },
	} {
		_, _, moments := plantedHead()
		damage(moments)
		if _, err := kvplan.NewKeyMap(moments, mapFormats()["rotated"], mapLayer); err == nil {
			t.Errorf("%s moments were accepted", name)
		}
	}
}
