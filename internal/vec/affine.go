package vec

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/half"
)

// Group is the number of weights that share a scale and an offset.
const Group = 32

// Groups returns how many groups n values make.
func Groups(n int) int { return (n + Group - 1) / Group }

// UpToBF16 rounds a number that is not negative up to bf16.
func UpToBF16(v float64) float32 {
	if math.IsNaN(v) {
		return float32(v)
	}
	return math.Float32frombits((math.Float32bits(float32(v)) + 0xffff) &^ 0xffff)
}

// AffineNumbers returns the scale and offset, both exact in bf16, whose levels cover low to high.
func AffineNumbers(low, high float32, bits int) (scale, offset float32) {
	h, from, to := float64(int(1)<<(bits-1)), float64(low), float64(high)
	offset = half.FromBF16(half.BF16(float32(from + h*(to-from)/(2*h-1))))
	return UpToBF16(max((float64(offset)-from)/h, (to-float64(offset))/(h-1))), offset
}

func joinNumbers(scale, offset float32) uint32 {
	return math.Float32bits(offset)&^0xffff | math.Float32bits(scale)>>16
}

// SplitNumbers returns the scale and offset of a group that Quantize wrote.
func SplitNumbers(numbers uint32) (scale, offset float32) {
	return math.Float32frombits(numbers << 16), math.Float32frombits(numbers &^ 0xffff)
}

// Quantize implements Ops.
func (Portable) Quantize(codes []uint8, numbers []uint32, x []float32, bits int) {
	h := float32(int(1) << (bits - 1))
	for g := range Groups(len(x)) {
		values := x[g*Group : min(len(x), (g+1)*Group)]
		scale, offset := AffineNumbers(slices.Min(values), slices.Max(values), bits)
		numbers[g] = joinNumbers(scale, offset)
		for i, v := range values {
			level := (v - offset) / scale
			if math.IsNaN(float64(level)) {
				level = 0
			}
			codes[g*Group+i] = uint8(math.RoundToEven(float64(min(max(level, -h), h-1))) + float64(h))
		}
	}
}
