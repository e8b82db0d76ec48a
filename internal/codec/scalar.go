package codec

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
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

func (p *part) encodeE4M3(packed []byte, y vec.Grid, indices []uint8) {
	for i := range p.spanCount() {
		sp, scale := p.spanOf(y, i), float32(1)
		if p.Scale != kernel.NoScale {
			scale = vec.UpToBF16(math.Abs(float64(max(slices.Max(sp.y), -slices.Min(sp.y)))) / half.MaxE4M3)
			putNumber(packed[p.scales+sp.number:], scale)
		}
		if scale == 0 {
			scale = 1
		}
		for d, v := range sp.y {
			indices[sp.first+d] = half.E4M3(v / scale)
		}
	}
}
