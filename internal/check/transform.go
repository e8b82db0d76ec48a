package check

import (
	"math"
	"math/bits"

	"github.com/kerf/kerf/runtime/kernel"
)

// transform is the M and S of kernel.Format, written out. Both are nil for a
// format that does not rotate.
type transform struct {
	m     [][]float64
	signs []float64
}

func newTransform(f *kernel.Format, dim int) transform {
	var t transform
	if !f.Rotated() {
		return t
	}
	n := dim & -dim
	for i := range dim {
		row := make([]float64, dim)
		for j := range row {
			sin, cos := math.Sincos(2 * math.Pi * float64(i/n*(j/n)) / float64(dim/n))
			row[j] = (cos + sin) * float64(1-2*(bits.OnesCount(uint((i%n)&(j%n)))%2))
		}
		t.m, t.signs = append(t.m, row), append(t.signs, map[byte]float64{'+': 1, '-': -1}[f.Signs[i]])
	}
	return t
}

// rotated returns M·S·x.
func (t transform) rotated(x []float64) []float64 {
	if t.m == nil {
		return x
	}
	signed, y := make([]float64, len(x)), make([]float64, len(x))
	for i, sign := range t.signs {
		signed[i] = sign * x[i]
	}
	for i, row := range t.m {
		y[i] = inner(row, signed)
	}
	return y
}

// stored returns M·S·x / D.
func (t transform) stored(x []float64) []float64 {
	return multiple(1/float64(max(len(t.m), 1)), t.rotated(x))
}

// restored returns S·M·y, which undoes stored.
func (t transform) restored(y []float64) []float64 {
	if t.m == nil {
		return y
	}
	x := make([]float64, len(y))
	for i, row := range t.m {
		x[i] = t.signs[i] * inner(row, y)
	}
	return x
}

// stretch is the factor by which restored lengthens a vector.
func (t transform) stretch() float64 { return math.Sqrt(float64(max(len(t.m), 1))) }
