package dense

import (
	"encoding/binary"
	"math"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/quant"
	"github.com/kerf/kerf/runtime/kernel"
)

// The layout of weights is part of the matmul family's interface, like its parameters.
//
// A matrix is padded with zeros to panels of 32 outputs, each a run of slabs of 64 inputs. A
// vector is 8 inputs of one output. Group g has the quad of outputs from 4·(g/2 + 4·(g%2)) on.
// A slab of 16-bit weights is
//
//	[output in quad 4][g 8][vector ^ g 8][input 8]bf16
//
// In a slab of codes, lane 4g+t has the words [i 2][output in quad 4][word] for vectors 2t+i,
// stored four at a time as [piece][lane 32][4]. A word's low half has the even inputs and its
// high half the odd ones, from the lowest bits up. An 8-bit code is the signed level, and a 4-bit
// code the level plus 8. Then come a bf16 scale and offset for each [g 8][32 inputs 2][output in quad 4].
const (
	panelOutputs = 32
	slabInputs   = 64
	quadOutputs  = 4
	vectorInputs = 8
	groups       = panelOutputs / quadOutputs

	vectorBytes  = 16
	lineBytes    = 2 * slabInputs
	pieceBytes   = 32 * vectorBytes
	numbersBytes = 4 * panelOutputs * slabInputs / kernel.GroupChannels
)

// Wide is the bits of a weight that is not quantised.
const Wide = 16

func codeBytes(bits int) int { return panelOutputs * slabInputs * bits / 8 }

func slabBytes(bits int) int {
	if bits == Wide {
		return codeBytes(bits)
	}
	return codeBytes(bits) + numbersBytes
}

// packer lays out panels of one source. Its buffers hold a row each, padded to whole slabs.
type packer struct {
	source Source
	bits   int
	halves []byte
	coder  *quant.Coder
}

func newPacker(source Source, bits int) *packer {
	p, inputs := &packer{source: source, bits: bits}, intmath.RoundUp(source.inputs, slabInputs)
	switch {
	case source.scaled.RoundsInputs():
		p.bits, p.halves = Wide, make([]byte, intmath.RoundUp(inputs, lineBytes))
	case source.scaled != 0:
		p.halves = make([]byte, inputs)
	case bits == Wide:
		p.halves = make([]byte, 2*inputs)
	default:
		p.coder = quant.NewCoder(bits, inputs)
	}
	return p
}

func (p *packer) pack(dst []byte, panel int) {
	for g := range groups {
		for q := range quadOutputs {
			switch output := panel*panelOutputs + quadOutputs*(g/2+4*(g%2)) + q; {
			case p.bits == Wide:
				p.packWide(dst[(q*groups+g)*lineBytes:], output, g)
			case p.source.scaled != 0:
				p.packBlockFloats(dst, output, g, q)
			default:
				p.packCodes(dst, output, g, q)
			}
		}
	}
}

func (p *packer) packWide(lines []byte, output, g int) {
	row := p.row(p.halves, output)
	for slab := range len(row) / lineBytes {
		from, to := (*[lineBytes]byte)(row[slab*lineBytes:]), (*[lineBytes]byte)(lines[slab*slabBytes(Wide):])
		for v := range lineBytes / vectorBytes {
			*(*[vectorBytes]byte)(to[((v^g)&7)*vectorBytes:]) = [vectorBytes]byte(from[v*vectorBytes:])
		}
	}
}

// packCodes leaves the codes of padding as they are, since they meet activations of zero.
func (p *packer) packCodes(dst []byte, output, g, q int) {
	p.coder.Code(p.source.row(output), 0)

	size, numbers := slabBytes(p.bits), codeBytes(p.bits)+2*g*vectorBytes+4*q
	for slab := range len(p.coder.Codes) / slabInputs {
		to, codes := dst[slab*size:][:size], p.coder.Codes[slab*slabInputs:][:slabInputs]
		for v := range slabInputs / vectorInputs {
			lane, vector := to[(4*g+v/2)*vectorBytes:], evenFirst(binary.LittleEndian.Uint64(codes[v*vectorInputs:]))
			if p.bits == 8 {
				binary.LittleEndian.PutUint64(lane[(v%2*2+q/2)*pieceBytes+q%2*8:], vector^0x8080808080808080)
			} else {
				binary.LittleEndian.PutUint32(lane[v%2*pieceBytes+4*q:], nibbles(vector))
			}
		}
		binary.LittleEndian.PutUint32(to[numbers:], p.coder.Numbers[2*slab])
		binary.LittleEndian.PutUint32(to[numbers+vectorBytes:], p.coder.Numbers[2*slab+1])
	}
}

// evenFirst orders eight bytes 0, 2, 1, 3, 4, 6, 5, 7.
func evenFirst(x uint64) uint64 {
	swapped := (x ^ x>>8) & 0x0000ff000000ff00
	return x ^ swapped ^ swapped<<8
}

// nibbles turns the bytes from evenFirst into the nibbles 0, 2, 4, 6, 1, 3, 5, 7.
func nibbles(x uint64) uint32 {
	x = (x | x>>4) & 0x00ff00ff00ff00ff
	return uint32(x) | uint32(x>>32)<<8
}

// row returns an output's weights as padded bf16 or scaled codes, using buffer if they are not that already.
func (p *packer) row(buffer []byte, output int) []byte {
	weights := p.source.row(output)
	dtype, data, count := weights.DType, weights.Data, weights.Cols
	switch {
	case dtype.Scaled():
		clear(buffer[copy(buffer, data):])
		return buffer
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
