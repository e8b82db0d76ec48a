package attend

import (
	"math/bits"
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// fields cuts a tile into equal pieces that each belong to one token, so that tokens can be
// moved with no knowledge of their format. What a format stores for a whole page is left out.
type fields struct {
	// bits is the size of a field: a power of two, up to 16.
	bits int
	// places has, at 16·n + k, the first bit of field n of token k.
	places []int32
	// owners has, for each field of the tile, its index in places. Padding has zero.
	owners []int32
}

const (
	groupLanes, laneGroups = 4, 8
	numberBits             = 16
)

func fieldsOf(p *kernel.Page) fields {
	parts, sizes := slices.Concat(p.Keys, p.Values), numberBits
	for _, part := range parts {
		sizes |= part.QuadBits
		for _, run := range slices.Concat(part.Runs, part.Scales) {
			sizes |= run.Bits | 8*run.Offset
		}
	}
	f := fields{bits: 1 << bits.TrailingZeros(uint(sizes))}
	for _, part := range parts {
		f.addCodes(&part)
		f.addScales(&part)
	}
	f.owners = make([]int32, 8*p.TileBytes/f.bits)
	for i, bit := range f.places {
		f.owners[int(bit)/f.bits] = int32(i)
	}
	return f
}

// extend adds that many bits of fields to every token, and returns their places.
func (f *fields) extend(size int) []int32 {
	first := len(f.places)
	f.places = append(f.places, make([]int32, kernel.TileTokens*size/f.bits)...)
	return f.places[first:]
}

func (f *fields) addCodes(p *kernel.Part) {
	const quadChannels = 4
	places := f.extend(len(p.Quads) * warpLanes / kernel.TileTokens * p.QuadBits)
	for lane := range warpLanes {
		for i, quad := range p.Quads {
			g, t := lane/groupLanes, lane%groupLanes
			if i >= len(p.Quads)-p.Folded {
				g, quad.Token = g%4, quad.Token+8*(g/4)
			}
			token := g*p.PerGroup.Token + t*p.PerThread.Token + quad.Token
			first := (g*p.PerGroup.Channel + t*p.PerThread.Channel + quad.Channel) / quadChannels * p.QuadBits
			for bit := 0; bit < p.QuadBits; bit += f.bits {
				places[(first+bit)/f.bits*kernel.TileTokens+token] = locateBit(p.Runs, lane, i*p.QuadBits+bit)
			}
		}
	}
}

func (f *fields) addScales(p *kernel.Part) {
	size := 0
	for _, run := range p.Scales {
		size += run.Bits / 2
	}
	places := f.extend(size)
	for token := range kernel.TileTokens {
		for bit := 0; bit < size; bit += f.bits {
			inString := (2*(bit/numberBits)+token/laneGroups)*numberBits + bit%numberBits
			places[bit/f.bits*kernel.TileTokens+token] = locateBit(p.Scales, token%laneGroups, inString)
		}
	}
}

// locateBit returns where in the tile a bit of one lane's string, or one group's, lies.
func locateBit(runs []kernel.Run, holder, bit int) int32 {
	for bit >= runs[0].Bits {
		bit, runs = bit-runs[0].Bits, runs[1:]
	}
	return int32(8*runs[0].Offset + holder*runs[0].Bits + bit)
}
