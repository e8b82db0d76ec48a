// Package half converts between float32 and the two 16-bit float formats.
package half

import (
	"math"

	"github.com/x448/float16"
)

// MaxF16 is the largest finite f16.
const MaxF16 = 65504

// F16 rounds x to the nearest f16, ties to even.
func F16(x float32) uint16 { return float16.Fromfloat32(x).Bits() }

// FromF16 widens an f16.
func FromF16(bits uint16) float32 { return float16.Frombits(bits).Float32() }

// BF16 rounds x to the nearest bf16, ties to even.
func BF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if math.IsNaN(float64(x)) {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// FromBF16 widens a bf16.
func FromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }
