package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// side reads and writes the keys or the values of a tile. Formats differ here,
// and nowhere in the algorithms.
type side struct {
	*kernel.Side
	b    *tile.Builder
	name string
	// lookup is set for a codebook side once its table is in shared memory.
	lookup *sharedLookup
}

// quad is four channels of one token, as two words of halves.
type quad [2]tile.Val

func (s side) scaled() bool { return s.Code == kernel.Codebook }

// half is the type that the side expands to.
func (s side) half() tile.Half {
	if s.scaled() {
		return halfOf(s.lookup.Code)
	}
	return halfOf(s.Code)
}

// token and channel say where in the tile a lane's quad i lies.
func (s side) token(i int) tile.Val {
	return s.place(s.PerGroup.Token, s.PerThread.Token).Add(s.Quads[i].Token)
}

func (s side) channel(i int) tile.Val {
	return s.place(s.PerGroup.Channel, s.PerThread.Channel).Add(s.Quads[i].Channel)
}

func (s side) place(perGroup, perThread int) tile.Val {
	return s.b.Group().Mul(perGroup).Add(s.b.InGroup().Mul(perThread))
}

// packedWords is the number of words that load returns.
func (s side) packedWords() int {
	words := 0
	for _, run := range s.Runs {
		words += run.Words
	}
	if s.scaled() {
		words++
	}
	return words
}

// load reads the lane's share of the tile at address. For a scaled side, the
// last word has the scales of tokens g and g+8.
func (s side) load(address tile.Val) []tile.Val {
	var packed []tile.Val
	for _, run := range s.Runs {
		packed = append(packed, address.At(s.b.Lane(), 4*run.Words).Stream(run.Offset, run.Words)...)
	}
	if s.scaled() {
		packed = append(packed, address.At(s.b.Group(), 4).Stream(s.Scales, 1)...)
	}
	return tile.Named(s.name+"_bits", packed)
}

// store writes what load reads.
func (s side) store(address tile.Val, packed []tile.Val) {
	for _, run := range s.Runs {
		address.At(s.b.Lane(), 4*run.Words).Store(run.Offset, packed[:run.Words]...)
		packed = packed[run.Words:]
	}
	if s.scaled() {
		s.b.If(s.b.InGroup().Eq(0), func() { address.At(s.b.Group(), 4).Store(s.Scales, packed[0]) })
	}
}

// scales returns the scales of tokens g and g+8.
func (s side) scales(packed []tile.Val) [2]tile.Val {
	if !s.scaled() {
		return [2]tile.Val{s.b.Float(1), s.b.Float(1)}
	}
	low, high := tile.BF16.Unpack(packed[s.packedWords()-1])
	return [2]tile.Val{low, high}
}

// expand returns the lane's quad i, without its scale.
func (s side) expand(packed []tile.Val, i int) quad {
	if !s.scaled() {
		return quad(packed[2*i:])
	}
	var words []tile.Val
	for bit := 0; bit < s.QuadBits; bit += s.lookup.IndexBits {
		words = append(words, s.lookup.read(packed, i*s.QuadBits+bit)...)
	}
	return quad(words)
}

// clearFrom zeroes a 16-bit side from token count on. Unused slots may hold NaN,
// which a weight of zero would not hide.
func (s side) clearFrom(count tile.Val, packed []tile.Val) []tile.Val {
	cleared := slices.Clone(packed)
	for w := range 2 * len(s.Quads) {
		cleared[w] = s.token(w/2).Lt(count).Select(packed[w], 0)
	}
	return cleared
}

// packBits joins codes of the given width into a little-endian bit string.
func packBits(b *tile.Builder, codes []tile.Val, width int) []tile.Val {
	words := slices.Repeat([]tile.Val{b.Int(0)}, (len(codes)*width+31)/32)
	for i, code := range codes {
		w, shift := i*width/32, i*width%32
		words[w] = words[w].Or(code.Shl(shift))
		if shift+width > 32 {
			words[w+1] = code.Shr(32 - shift)
		}
	}
	return words
}
