package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// A usual scale is a normal f16, whose product with any level is finite.
const leastUsualScale, mostUsualScale = 0x1p-14, 128.0

// expand adds to numbers the part's scaled levels, in f16 unless its code is bf16.
func (p *part) expand(packed []tile.Val, wanted func(kernel.Cell) bool, numbers sheet) {
	var cells []kernel.Cell
	var words []tile.Val
	var scalings [][]tile.Val // by word
	fetched := map[[2]int][]tile.Val{}
	for i := range p.quads() {
		if cell := p.cell(i); wanted(cell) {
			key := [2]int{p.span(cell.Channel), cell.Token % plan.PatchTokens}
			if fetched[key] == nil {
				fetched[key] = p.ownSpanWords(packed, i)
			}
			levels, scaling := p.levels(packed, i), p.ownScaling(fetched[key], i)
			cells, words, scalings = append(cells, cell), append(words, levels[:]...), append(scalings, scaling, scaling)
		}
	}
	switch {
	case p.Float() || len(words) == 0:
	case p.inRing && p.scalesInF16():
		words = p.scaleUsually(words, scalings)
	default:
		words = p.scale(words, scalings)
	}
	for i, cell := range cells {
		numbers[cell] = quad(words[2*i:])
	}
}

func (p *part) scalesInF16() bool { return p.half == tile.F16 && p.SpanNumbers() == 1 }

// ownScaling picks quad i's scale and offset, as far as there are any, from its ownSpanWords.
func (p *part) ownScaling(words []tile.Val, i int) (scaling []tile.Val) {
	for _, word := range words {
		number, later := tile.BF16.Unpack(word)
		if p.folded(i) {
			number = p.inFirstFold().Select(number, later)
		} else if p.cell(i).Token >= plan.PatchTokens {
			number = later
		}
		scaling = append(scaling, number)
	}
	return scaling
}

// scale applies each word's scaling to its two levels, and saturates to f16.
func (p *part) scale(words []tile.Val, scalings [][]tile.Val) (scaled []tile.Val) {
	finite := ir.FiniteF16
	if p.inRing {
		finite = ir.LimitF16
	}
	for w, word := range words {
		if p.scalesInF16() {
			power, rest := splitScale(scalings[w][0])
			word = tile.F16.Fma(tile.F16.Fma(word, power, 0), rest, 0)
		} else {
			low, high := p.half.Unpack(word)
			for n, number := range scalings[w] {
				apply := [...]func(tile.Val, any) tile.Val{tile.Val.Mul, tile.Val.Add}[n]
				low, high = apply(low, number), apply(high, number)
			}
			word = tile.F16.Pack(low, high)
		}
		scaled = append(scaled, word.Apply(finite))
	}
	return scaled
}

// scaleUsually is scale with one instruction a word, if the lane's scales are all usual.
func (p *part) scaleUsually(words []tile.Val, scalings [][]tile.Val) (scaled []tile.Val) {
	least, most := scalings[0][0], scalings[0][0]
	seen := map[tile.Val]bool{least: true}
	for _, scaling := range scalings {
		if scale := scaling[0]; !seen[scale] {
			least, most, seen[scale] = least.Min(scale), most.Max(scale), true
		}
	}
	usual, levels := least.Ge(leastUsualScale).And(most.Le(mostUsualScale)).Named("usual"), p.b.Vars("level", words)
	p.b.If(usual.Not(), func() { tile.Assign(levels, p.scale(words, scalings)) })
	for w, level := range levels {
		factor := usual.Select(tile.F16.Pack(scalings[w][0], scalings[w][0]), tile.F16.Both(1)).Named("by")
		scaled = append(scaled, tile.F16.Fma(level.Val, factor, 0))
	}
	return scaled
}

// splitScale writes a bf16 scale as a power of two times a normal f16, each in both
// halves of a word. Levels can then be scaled in f16, with one rounding that counts.
func splitScale(scale tile.Val) (power, rest tile.Val) {
	const one, unit = 127 << 23, 1 << 23
	exponent := scale.AsInt().And(0xff * unit)
	excess := exponent.Sub(exponent.Max(one - 14*unit).Min(one + 15*unit))
	both := func(bits tile.Val) tile.Val { return tile.F16.Pack(bits.AsFloat(), bits.AsFloat()) }
	return both(excess.Min(15 * unit).Add(one)).Named("power"), both(scale.AsInt().Sub(excess)).Named("scale")
}

// ownSpanWords is spanWords for the token of the lane's quad i, and the one 8 away.
func (p *part) ownSpanWords(packed []tile.Val, i int) []tile.Val {
	var words []tile.Val
	for _, word := range p.spanWords(packed, p.span(p.cell(i).Channel)) {
		if !p.keys {
			word = word.Shuffle(p.token(i).Rem(plan.PatchTokens).Mul(4))
		}
		words = append(words, word)
	}
	return words
}
