package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// bothHalves repeats a 16-bit mask in the two halves of a word.
const bothHalves = 0x10001

// levels returns the lane's quad i, before scale and offset. It is exact.
func (p *part) levels(packed []tile.Val, i int) quad {
	codes, bit := p.codes(packed), i*p.layout.QuadBits
	if p.Float() {
		return quad(codes[2*i:])
	}
	var words []tile.Val
	for len(words) < 2 {
		if p.lookup != nil {
			words = append(words, p.lookup.read(codes, bit)...)
			bit += p.lookup.IndexBits
			continue
		}
		words = append(words, p.pairLevels(packed, codes, bit))
		bit += 2 * p.IndexBits()
	}
	return quad(words)
}

// codes returns the lane's bit string.
func (p *part) codes(packed []tile.Val) []tile.Val {
	codes := slices.Clone(packed[p.firstWord:][:p.codeWords()])
	if width := p.layout.Runs[len(p.layout.Runs)-1].Bits; width < 32 {
		last := len(codes) - 1
		codes[last] = codes[last].Shr(p.b.Lane().Rem(32 / width).Mul(width))
	}
	return codes
}

// pairLevels expands the two codes at that bit.
func (p *part) pairLevels(packed, codes []tile.Val, bit int) tile.Val {
	width := p.IndexBits()
	first, second := field(codes, bit, width), field(codes, bit+width, width)
	if p.Code == kernel.Table {
		// Lane n holds entry n, so a shuffle is the lookup.
		entry := packed[p.firstWord+p.codeWords()+p.spans()*p.SpanNumbers()].Shr(p.b.Lane().Rem(2).Mul(16))
		return entry.Shuffle(first).Prmt(entry.Shuffle(second), 0x5410)
	}
	pair := first.Or(second.Shl(16))
	if width == 8 {
		pair = codes[bit/32].Prmt(0, 0x4140+bit%32/16*0x202)
	}
	if p.Code == kernel.E4M3 {
		return widenE4M3(p.half, pair)
	}
	return centre(p.half, pair, width)
}

// widenE4M3 moves the fields into place, and a product corrects the exponent's
// bias, for subnormal numbers too.
func widenE4M3(h tile.Half, pair tile.Val) tile.Val {
	shift, rebias := 7, float32(0x1p8)
	if h == tile.BF16 {
		shift, rebias = 4, 0x1p120
	}
	moved := pair.And(0x7f * bothHalves).Shl(shift).Or(pair.And(0x80 * bothHalves).Shl(8))
	return h.Fma(moved, h.Both(rebias), 0)
}

// centre turns two codes into code - 2^(width-1). Put in the mantissa of the
// float whose last bit is worth one, a code is added to it.
func centre(h tile.Half, pair tile.Val, width int) tile.Val {
	base := float32(1024)
	if h == tile.BF16 {
		base = 128
	}
	if h == tile.BF16 && width == 8 {
		// The mantissa has 7 bits, so the eighth turns -256 into -128.
		return h.Fma(pair.And(0x7f*bothHalves).Or(h.Both(base)), h.Both(1), pair.And(0x80*bothHalves).Xor(h.Both(-256)))
	}
	return h.Fma(pair.Or(h.Both(base)), h.Both(1), h.Both(-base-float32(int(1)<<(width-1))))
}

// field returns width bits of a bit string.
func field(words []tile.Val, bit, width int) tile.Val {
	word, shift := words[bit/32], bit%32
	if shift+width > 32 {
		return word.FunnelShr(words[bit/32+1], shift).And(1<<width - 1)
	}
	return word.Shr(shift).And(1<<width - 1)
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
