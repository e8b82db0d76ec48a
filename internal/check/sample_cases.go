package check

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// drawMaker collects the rows of one launch.
type drawMaker struct {
	random *rand.Rand
	vocab  int
	draws  []*draw
}

func (m *drawMaker) add(s batch.Sampling, deviation float64) *draw {
	d := &draw{Sampling: s, logits: make([]float64, m.vocab), seed: m.random.Uint32(), latest: -1}
	for i := range d.logits {
		d.logits[i] = roundF32(m.random.NormFloat64() * deviation)
	}
	m.draws = append(m.draws, d)
	return d
}

// few has what matters most at the far end of a large vocabulary.
func (m *drawMaker) few() {
	for _, s := range []batch.Sampling{{TopLogProbs: 2}, {Temperature: 1, TopK: 3, TopP: 0.9, Bias: map[int32]float32{int32(m.vocab - 2): 30}}} {
		m.add(s, 1).logits[m.vocab-1] = 9
	}
}

func (m *drawMaker) all() {
	m.plain()
	m.broken(batch.Sampling{})
	m.broken(batch.Sampling{Temperature: 1})
	m.broken(batch.Sampling{Temperature: 1, TopK: 5, TopP: 0.9, MinP: 0.01, TopLogProbs: 3})
	m.filtered()
	m.edited()
}

func (m *drawMaker) plain() {
	for _, temperature := range []float32{0, 0.7, 1, 3, 1e-38, math.MaxFloat32} {
		m.add(batch.Sampling{Temperature: temperature}, 4)
	}
	m.add(batch.Sampling{TopLogProbs: 3}, 0)
	m.add(batch.Sampling{Temperature: 1}, 0)
	m.add(batch.Sampling{Temperature: 0.5}, 1e30)
	m.add(batch.Sampling{TopK: 2, TopP: 0.5, TopLogProbs: batch.MaxTopLogProbs}, 1).logits[m.vocab-1] = 9
	tied := m.add(batch.Sampling{TopLogProbs: 2}, 1).logits
	tied[m.vocab/3], tied[m.vocab/2], tied[m.vocab-1] = 9, 9, 9
}

func (m *drawMaker) broken(s batch.Sampling) {
	copy(m.add(s, 1).logits, slices.Repeat([]float64{math.Inf(-1)}, max(m.vocab-2, 0)))
	m.add(s, 1).logits[0] = math.NaN()
	m.add(s, math.NaN())
	m.add(s, math.Inf(1))
}

func (m *drawMaker) filtered() {
	for _, s := range []batch.Sampling{
		{TopK: 1}, {TopK: 20}, {TopK: m.vocab/2 + 1}, {TopK: max(m.vocab-1, 1)},
		{TopP: 0.9}, {TopP: 0.01}, {MinP: 0.99}, {TopK: 50, TopP: 0.5}, {MinP: 0.98, TopP: 0.3}, {MinP: 0.995, TopK: 1000, TopP: 0.7},
	} {
		s.Temperature = 2
		m.atTheCut(m.add(s, 0.01), 0)
		m.atTheCut(m.add(s, 0.01), 1)
	}
	for _, s := range []batch.Sampling{{TopK: 10}, {TopP: 0.5}} {
		// Few values, among them both zeros, leave many ties at the cut.
		s.Temperature = 50
		d := m.add(s, 0.6)
		for i, x := range d.logits {
			d.logits[i] = math.Round(x)
		}
		m.atTheCut(d, 0)
	}
	for _, s := range []batch.Sampling{
		{Temperature: 0.6, TopK: 20, TopP: 0.95, TopLogProbs: 5}, {Temperature: 1.5, TopP: 0.4}, {Temperature: 3, MinP: 0.1},
		{Temperature: 9, TopK: m.vocab}, {Temperature: 9, TopK: math.MaxInt, TopP: 1}, {Temperature: 9, MinP: 1},
		{Temperature: 9, TopP: math.SmallestNonzeroFloat32}, {Temperature: 1e-38, TopK: 3, TopP: 0.9, MinP: 0.1},
		{Temperature: math.MaxFloat32, TopK: 9, TopP: 0.5, MinP: 0.1},
	} {
		m.add(s, 4)
	}
	m.add(batch.Sampling{Temperature: 1, TopK: 2, TopP: 0.1, MinP: 1}, 0)
}

// atTheCut gives the token with the most noise the last place that is kept, or
// one so far past it. Among logits that are nearly equal, it wins if it is kept.
func (m *drawMaker) atTheCut(d *draw, past int) {
	luckiest, kept, floor := 0, 0, d.floor(d.logits, 0)
	for token, x := range d.logits {
		if batch.Noise(d.seed, uint32(token)) > batch.Noise(d.seed, uint32(luckiest)) {
			luckiest = token
		}
		if x >= floor {
			kept++
		}
	}
	other := ranking(d.logits)[min(kept+past, m.vocab)-1]
	d.logits[luckiest], d.logits[other] = d.logits[other], d.logits[luckiest]
}

func (m *drawMaker) edited() {
	for _, s := range []batch.Sampling{
		{Repetition: 1.3}, {Presence: 0.5}, {Frequency: 0.2}, {Presence: -2, Frequency: -0.1, Repetition: 0.8},
		{Repetition: 1.1, Presence: 0.1, Frequency: 0.1, Bias: m.bias(), Temperature: 0.8, TopK: 4, TopP: 0.9, TopLogProbs: 4},
		{Repetition: 2, Bias: m.bias()},
	} {
		for _, shift := range []float64{0, -8} {
			d := m.add(s, 1)
			for i, x := range d.logits {
				d.logits[i] = roundF32(x + shift)
			}
			d.history = m.history(ranking(d.logits))
			if values := d.values(); m.random.IntN(3) > 0 {
				d.latest = int32(slices.Index(values, slices.Max(values)))
			}
		}
	}
	m.add(batch.Sampling{Bias: m.bias()}, 1)
	m.add(batch.Sampling{Presence: 2}, 0).latest = 0
}

func (m *drawMaker) bias() map[int32]float32 {
	bias := map[int32]float32{}
	for range batch.MaxBiases {
		bias[m.random.Int32N(int32(m.vocab))] = float32(m.random.NormFloat64())
	}
	return bias
}

// history has most of the likeliest tokens, and a third of the others.
func (m *drawMaker) history(ranked []int) (history batch.History) {
	counts := map[int32]int32{}
	for place, token := range ranked {
		if likely := place < 12; likely == (m.random.IntN(3) > 0) {
			counts[int32(token)] = m.random.Int32N(4)
		}
	}
	for _, token := range slices.Sorted(maps.Keys(counts)) {
		history = append(history, batch.Seen{Token: token, Count: counts[token]})
	}
	return history
}
