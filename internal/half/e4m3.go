package half

import "math"

// MaxE4M3 is the largest 8-bit float with four bits of exponent. That type has no infinity.
const MaxE4M3 = 448

const (
	nanE4M3 = 0x7f
	// The lowest e4m3Shift bits of a float32's mantissa are lost, and its exponent is e4m3Bias higher.
	e4m3Shift = 20
	e4m3Bias  = (127 - 7) << 3
)

// E4M3 rounds to the nearest 8-bit float, ties to even. What is too large becomes the largest of its sign.
func E4M3(x float32) uint8 {
	sign, size := uint8(math.Float32bits(x)>>31<<7), min(math.Abs(float64(x)), MaxE4M3)
	switch {
	case math.IsNaN(size):
		return nanE4M3
	case size < 0x1p-6:
		return sign | uint8(math.RoundToEven(size*0x1p9))
	}
	bits := math.Float32bits(float32(size))
	return sign | uint8((bits+1<<(e4m3Shift-1)-1+bits>>e4m3Shift&1)>>e4m3Shift-e4m3Bias)
}

// FromE4M3 widens an 8-bit float.
func FromE4M3(bits uint8) float32 { return e4m3Values[bits] }

var e4m3Values = func() (values [256]float32) {
	for bits := range uint32(nanE4M3) {
		values[bits] = math.Float32frombits(bits<<e4m3Shift) * 0x1p120
		values[bits|0x80] = -values[bits]
	}
	values[nanE4M3], values[nanE4M3|0x80] = float32(math.NaN()), float32(math.NaN())
	return values
}()
