package check

import (
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/runtime/kernel"
)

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
