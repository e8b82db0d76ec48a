package kvplan

import (
	"cmp"
	"errors"
	"math"
	"math/cmplx"
	"math/rand/v2"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// ErrNoCentres refuses to score tokens with a plan that has no Outlooks.
var ErrNoCentres = errors.New("evicting by centres needs a calibration that has the queries' centres; " +
	"run `kerf calibrate MODEL --text FILE --evict TOKENS -o plan.yaml`")

// futureDistances counts the powers of two, from 1 to 65,536, at which a key is expected to be read.
const futureDistances = 17

// PairChannels returns the channels of a pair, in a head whose RoPE has so many frequencies.
func PairChannels(pair, frequencies int) (first, second int) {
	if pair < frequencies {
		return pair, frequencies + pair
	}
	return 2 * pair, 2*pair + 1
}

// Scores reports whether tokens can be evicted by their scores.
func (p *Plan) Scores() bool {
	for _, heads := range p.Heads {
		if heads[0].Outlooks != nil {
			return true
		}
	}
	return false
}

// addOutlooks serves a plan that evicts. It has them under any rule if it can, since a request may bring its own.
func (f *File) addOutlooks(p *Plan, layers []model.Attention, c Calibration) error {
	if !c.hasCentres() && f.SeededCentres {
		c = seededCentres(layers)
	}
	if !c.hasCentres() {
		if p.Sparsity.Evict.Rule == pages.Scored {
			return ErrNoCentres
		}
		return nil
	}
	for layer, heads := range p.Heads {
		a := &layers[layer]
		for i := 0; i < len(heads) && a.Window == 0; i++ {
			m, d, group := &c[layer][i], a.HeadDim, a.Heads/a.KVHeads
			if len(m.Centres) != group*d || len(m.Lengths) != group*d/2 {
				return errors.New("the calibration has other query heads than the model; " + recalibrate)
			}
			for q := range group {
				heads[i].Outlooks = append(heads[i].Outlooks, newOutlook(m.Centres[q*d:][:d], m.Lengths[q*d/2:][:d/2], a))
			}
		}
	}
	return nil
}

// newOutlook folds TriAttention's series into one query. The series is linear in the query's turn,
// so its mean over the future distances is the product with the mean of the turned centres.
func newOutlook(centre, lengths []float32, layer *model.Attention) Outlook {
	o := Outlook{Query: make([]float32, len(centre)), Spread: make([]float32, len(lengths))}
	for pair, length := range lengths {
		a, b := PairChannels(pair, len(layer.RopeFrequencies))
		mean := complex(float64(centre[a]), float64(centre[b]))
		spread := max(float64(length)-cmplx.Abs(mean), 0)
		if pair < len(layer.RopeFrequencies) {
			gain := float64(cmp.Or(layer.RopeScale, 1))
			mean, spread = mean*meanTurn(float64(layer.RopeFrequencies[pair]))*complex(gain, 0), spread*gain
		}
		o.Query[a], o.Query[b], o.Spread[pair] = float32(real(mean)), float32(imag(mean)), float32(spread)
	}
	return o
}

func meanTurn(frequency float64) (mean complex128) {
	for power := range futureDistances {
		mean += cmplx.Rect(1.0/futureDistances, math.Ldexp(frequency, power))
	}
	return mean
}

func (c Calibration) hasCentres() bool { return len(c) > 0 && len(c[0]) > 0 && c[0][0].Centres != nil }

// seededCentres has random centres, and no other moments.
func seededCentres(layers []model.Attention) Calibration {
	random, c := rand.New(rand.NewPCG(1, 2)), make(Calibration, len(layers))
	for i, layer := range layers {
		c[i] = make([]Moments, layer.KVHeads)
		for head := range c[i] {
			m := &c[i][head]
			for range layer.Heads / layer.KVHeads * layer.HeadDim / 2 {
				m.Centres = append(m.Centres, 2*random.Float32()-1, 2*random.Float32()-1)
				m.Lengths = append(m.Lengths, 1.5+random.Float32())
			}
		}
	}
	return c
}
