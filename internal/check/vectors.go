package check

import (
	"math"
	"math/bits"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/runtime/kernel"
)

func inner[X, Y float32 | float64](x []X, y []Y) (sum float64) {
	for i, value := range y[:len(x)] {
		sum += float64(x[i]) * float64(value)
	}
	return sum
}

func magnitude[T float32 | float64](x []T) float64 { return math.Sqrt(inner(x, x)) }

func multiple[T float32 | float64](factor float64, x []T) []float64 {
	y := make([]float64, len(x))
	for i := range x {
		y[i] = factor * float64(x[i])
	}
	return y
}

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

func fromHalf(code kernel.Code, bits uint16) float32 {
	if code == kernel.BF16 {
		return half.FromBF16(bits)
	}
	return half.FromF16(bits)
}

func toHalf(code kernel.Code, x float64) uint16 {
	if code == kernel.BF16 {
		return half.BF16(float32(x))
	}
	return half.F16(float32(saturateF16(x)))
}

func saturateF16(x float64) float64 { return max(-half.MaxF16, min(x, half.MaxF16)) }

// rounded returns x as a 16-bit code stores it.
func rounded[T float32 | float64](code kernel.Code, x []T) []float32 {
	y := make([]float32, len(x))
	for i, value := range x {
		y[i] = fromHalf(code, toHalf(code, float64(value)))
	}
	return y
}

func nearestBF16(x float64) float64 { return float64(half.FromBF16(half.BF16(float32(x)))) }

// upToBF16 returns the least bf16 that is neither below x nor negative.
func upToBF16(x float64) float64 {
	code := half.BF16(float32(max(x, 0)))
	if float64(half.FromBF16(code)) < x {
		code++
	}
	return float64(half.FromBF16(code))
}
