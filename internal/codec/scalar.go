package codec

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	maxE4M3 = 448
	nanE4M3 = 0x7f
	// e4m3Shift and e4m3Bias put the code's exponent and mantissa in a float32's.
	e4m3Shift = 20
	e4m3Bias  = (127 - 7) << 3
)

func putNumber(dst []byte, v float32) { binary.LittleEndian.PutUint16(dst, half.BF16(v)) }

func (p *part) encodeAffine(packed []byte, y vec.Grid, indices []uint8) {
	h := float64(int(1) << (p.bits - 1))
	for i := range p.spanCount() {
		sp := p.spanOf(y, i)
		scale, offset := vec.AffineNumbers(slices.Min(sp.y), slices.Max(sp.y), p.bits)
		putNumber(packed[p.scales+sp.number:], scale)
		putNumber(packed[p.offsets+sp.number:], offset)
		for d, v := range sp.y {
			// The scale is rounded up, so no level is out of range.
			level := 0.0
			if scale > 0 {
				level = math.RoundToEven((float64(v) - float64(offset)) / float64(scale))
			}
			indices[sp.first+d] = uint8(int(level + h))
		}
	}
}

// toE4M3 rounds to the nearest level, ties to even, saturating.
func toE4M3(v float32) uint8 {
	sign, size := uint8(math.Float32bits(v)>>31<<7), math.Abs(float64(saturate(v, maxE4M3)))
	switch {
	case math.IsNaN(size):
		return nanE4M3
	case size < 0x1p-6:
		return sign | uint8(math.RoundToEven(size*0x1p9))
	}
	bits := math.Float32bits(float32(size))
	return sign | uint8((bits+1<<(e4m3Shift-1)-1+bits>>e4m3Shift&1)>>e4m3Shift-e4m3Bias)
}

func (p *part) encodeE4M3(packed []byte, y vec.Grid, indices []uint8) {
	for i := range p.spanCount() {
		sp, scale := p.spanOf(y, i), float32(1)
		if p.Scale != kernel.NoScale {
			scale = vec.UpToBF16(math.Abs(float64(max(slices.Max(sp.y), -slices.Min(sp.y)))) / maxE4M3)
			putNumber(packed[p.scales+sp.number:], scale)
		}
		if scale == 0 {
			scale = 1
		}
		for d, v := range sp.y {
			indices[sp.first+d] = toE4M3(v / scale)
		}
	}
}
