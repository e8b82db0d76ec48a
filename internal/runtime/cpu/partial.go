package cpu

import (
	"math"

	"github.com/kerf/kerf/internal/vec"
)

// partial is attention over some tokens, before division, for a row of each query.
type partial struct {
	// peaks are the highest scores, sums are those of exp(score - peak), and
	// outputs are the values under those weights.
	peaks, sums []float32
	outputs     vec.Grid
}

func newPartial(queries, dim int) partial {
	return partial{make([]float32, queries), make([]float32, queries), vec.NewGrid(queries, dim)}
}

// from returns the partial that starts at a query.
func (p partial) from(query int) partial {
	return partial{p.peaks[query:], p.sums[query:], p.outputs.At(query, 0)}
}

// absorb adds the tokens of next to p. A query of p may have seen none yet.
func (p partial) absorb(next partial, queries, dim int) {
	for q := range queries {
		own, other := float32(1), float32(1)
		if gap := float64(next.peaks[q] - p.peaks[q]); gap > 0 {
			own, p.peaks[q] = float32(math.Exp(-gap)), next.peaks[q]
		} else {
			other = float32(math.Exp(gap))
		}
		p.sums[q] = p.sums[q]*own + next.sums[q]*other
		output := p.outputs.Row(q, dim)
		for d, v := range next.outputs.Row(q, dim) {
			output[d] = output[d]*own + v*other
		}
	}
}
