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
	offset = roundToBF16(float32(from + h*(to-from)/(2*h-1)))
	return UpToBF16(max((float64(offset)-from)/h, (to-float64(offset))/(h-1))), offset
}

func joinNumbers(scale, offset float32) uint32 {
	return math.Float32bits(offset)&^0xffff | math.Float32bits(scale)>>16
}

// SplitNumbers returns the scale and offset of a group that Quantize wrote.
func SplitNumbers(numbers uint32) (scale, offset float32) {
	return math.Float32frombits(numbers << 16), math.Float32frombits(numbers &^ 0xffff)
}

// refit returns the scale and offset that give values the least squared error at their
// present levels, from -h to h-1. The conversions keep products from being fused.
func refit(values []float32, scale, offset, h float32) (newScale, newOffset float32) {
	var levels, squares, gaps, products float32
	for _, v := range values {
		gap := v - offset
		level := float32(math.RoundToEven(float64(min(max(gap*(1/scale), -h), h-1))))
		levels, squares, gaps, products = levels+level, squares+level*level, gaps+gap, products+float32(gap*level)
	}
	n := float32(len(values))
	slope := (float32(n*products) - float32(levels*gaps)) / (n*squares - levels*levels)
	// The offset is rounded first, so that the scale makes up for it.
	newOffset = roundToBF16(offset + (gaps-float32(slope*levels))/n)
	newScale = (products - float32((newOffset-offset)*levels)) / squares
	if newScale > 0 && newScale < 0x1p127 {
		return roundToBF16(newScale), newOffset
	}
	return scale, offset
}

func roundToBF16(v float32) float32 { return half.FromBF16(half.BF16(v)) }

// Quantize implements Ops.
func (Portable) Quantize(codes []uint8, numbers []uint32, x []float32, bits, refits int) {
	h := float32(int(1) << (bits - 1))
	for g := range Groups(len(x)) {
		values := x[g*Group : min(len(x), (g+1)*Group)]
		scale, offset := AffineNumbers(slices.Min(values), slices.Max(values), bits)
		for range refits {
			scale, offset = refit(values, scale, offset, h)
		}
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
