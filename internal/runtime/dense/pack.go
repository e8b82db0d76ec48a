package dense

import (
	"encoding/binary"
	"math"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/model"
)

// Fragment order is part of the matmul family's interface, like its parameters.
//
// A matrix is padded with zeros to panels of 32 outputs and slabs of 64 inputs.
// A panel is a run of blocks of 32 inputs, and a block is
//
//	[step 2][fragment 2][g 8][t 4][input pair 2][output 2][input 2]bf16
//
// for output 4·g + 2·fragment + output, and input 8·t + 4·step + 2·pair + input.
const (
	panelOutputs = 32
	slabInputs   = 64
	laneOutputs  = 4

	laneBytes     = 16
	groupBytes    = 4 * laneBytes
	fragmentBytes = 8 * groupBytes
	stepBytes     = 2 * fragmentBytes
	blockBytes    = 2 * stepBytes
)

// packer turns panels of one source into fragment order.
type packer struct {
	source Source
	// even and odd hold a row each, as bf16 padded to whole slabs.
	even, odd []byte
}

func newPacker(source Source) *packer {
	size := 2 * roundUp(source.inputs, slabInputs)
	return &packer{source, make([]byte, size), make([]byte, size)}
}

func (p *packer) pack(dst []byte, panel int) {
	for output := 0; output < panelOutputs; output += 2 {
		first := panel*panelOutputs + output
		even, odd := p.row(p.even, first), p.row(p.odd, first+1)
		group := dst[output/laneOutputs*groupBytes+output/2%2*fragmentBytes:]
		for vector := range len(even) / laneBytes {
			lane := group[vector/4*blockBytes+vector%4*laneBytes:]
			x, y := (*[laneBytes]byte)(even[vector*laneBytes:]), (*[laneBytes]byte)(odd[vector*laneBytes:])
			zipWords((*[laneBytes]byte)(lane), binary.LittleEndian.Uint64(x[:]), binary.LittleEndian.Uint64(y[:]))
			zipWords((*[laneBytes]byte)(lane[stepBytes:]), binary.LittleEndian.Uint64(x[8:]), binary.LittleEndian.Uint64(y[8:]))
		}
	}
}

// zipWords stores the low words of x and y, then their high words.
func zipWords(dst *[laneBytes]byte, x, y uint64) {
	binary.LittleEndian.PutUint64(dst[:], x&math.MaxUint32|y<<32)
	binary.LittleEndian.PutUint64(dst[8:], x>>32|y&^math.MaxUint32)
}

// row returns an output's weights as padded bf16, using buffer if they are not that already.
func (p *packer) row(buffer []byte, output int) []byte {
	dtype, data := p.source.row(output)
	count := len(data) / dtype.Size()
	switch {
	case dtype == model.BF16 && len(data) == len(buffer):
		return data
	case dtype == model.BF16:
		copy(buffer, data)
	default:
		for i := range count {
			binary.LittleEndian.PutUint16(buffer[2*i:], half.BF16(element(dtype, data, i)))
		}
	}
	clear(buffer[2*count:])
	return buffer
}

func element(dtype model.DType, data []byte, i int) float32 {
	switch dtype {
	case model.F32:
		return math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	case model.F16:
		return half.FromF16(binary.LittleEndian.Uint16(data[2*i:]))
	default:
		return half.FromBF16(binary.LittleEndian.Uint16(data[2*i:]))
	}
}
