package cpu

import (
	"cmp"
	"math"
)

// ropeTable returns a row's cosines, then its sines. Layers that turn alike share them.
func (w *worker) ropeTable(row int) []float32 {
	a, pairs := w.block, len(w.block.RopeFrequencies)
	table := w.rope.Row(row, 2*pairs)
	if !a.newRope {
		return table
	}
	places, gain := w.plan.rows[row].given().Place, cmp.Or(a.RopeScale, 1)
	for i, frequency := range a.RopeFrequencies {
		place := places[0]
		if a.RopeAxes != nil {
			place = places[a.RopeAxes[i]]
		}
		sin, cos := math.Sincos(float64(float32(place) * frequency))
		table[i], table[pairs+i] = float32(cos)*gain, float32(sin)*gain
	}
	return table
}

// applyRope turns the channels that the table covers, and multiplies all by a factor.
func applyRope(x, table []float32, factor float32) {
	pairs := len(table) / 2
	for i := range pairs {
		a, b, cos, sin := x[i], x[pairs+i], table[i], table[pairs+i]
		x[i], x[pairs+i] = (a*cos-b*sin)*factor, (b*cos+a*sin)*factor
	}
	scale(x[2*pairs:], factor)
}
