package paged_test

import (
	"cmp"
	"math"

	"github.com/kerf/kerf/runtime/paged"
)

// reference returns one head's result for the last of a sequence's rows.
func reference(c *paged.Config, rows [][]float32, head int) []float64 {
	a, last := c.Entry, len(rows)-1
	heads, kvHead := c.KVHeads*a.Group, head/a.Group
	vector := func(position, head int) (x []float64) {
		for _, number := range rows[position][head*a.HeadDim:][:a.HeadDim] {
			x = append(x, float64(number))
		}
		return x
	}
	turned := func(position, head int) []float64 {
		x, span := vector(position, head), len(c.RopeFrequencies)
		for i, frequency := range c.RopeFrequencies {
			sin, cos := math.Sincos(float64(position) * float64(frequency))
			x[i], x[i+span] = x[i]*cos-x[i+span]*sin, x[i+span]*cos+x[i]*sin
		}
		return x
	}
	query, sum, total := turned(last, head), make([]float64, a.HeadDim), 0.0
	for position := max(0, last+1-cmp.Or(a.Window, len(rows))); position <= last; position++ {
		score := 0.0
		for i, k := range turned(position, heads+kvHead) {
			score += query[i] * k * cmp.Or(a.ScoreScale, 1/math.Sqrt(float64(a.HeadDim)))
		}
		if a.SoftCap > 0 {
			score = a.SoftCap * math.Tanh(score/a.SoftCap)
		}
		for i, v := range vector(position, heads+c.KVHeads+kvHead) {
			sum[i] += math.Exp(score) * v
		}
		total += math.Exp(score)
	}
	for i := range sum {
		sum[i] /= total
	}
	return sum
}

// relativeError compares bfloat16 numbers with what they should be.
func relativeError(got []uint16, want []float64) float64 {
	var miss, size float64
	for i, w := range want {
		miss, size = math.Hypot(miss, float64(math.Float32frombits(uint32(got[i])<<16))-w), math.Hypot(size, w)
	}
	return miss / size
}
