package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// side reads the keys or the values of a tile. Formats differ here and in the
// parts, and nowhere in the algorithms.
type side struct {
	b       *tile.Builder
	name    string
	headDim int
	parts   []*part
	// basis has a part for every 16 rows of the page's basis, if there is one.
	basis []*part
	// words is the length of what load returns.
	words int
}

// quad is four channels of one token, as two words of halves.
type quad [2]tile.Val

// sheet is a lane's share of a tile, by the cell of each quad in lane 0.
type sheet map[kernel.Cell]quad

// words returns the quad at a cell. Those that the sheet lacks are zero.
func (s sheet) words(b *tile.Builder, cell kernel.Cell) []tile.Val {
	if q, present := s[cell]; present {
		return q[:]
	}
	return []tile.Val{b.Int(0), b.Int(0)}
}

func newSide(b *tile.Builder, keys bool, headDim int, f *kernel.Format, layouts []kernel.Part) *side {
	s := &side{b: b, name: "value", headDim: headDim}
	if keys {
		s.name = "key"
	}
	for i, stretch := range f.Parts(headDim) {
		s.parts = append(s.parts, s.newPart(stretch, &layouts[i], keys))
	}
	return s
}

func (s *side) addBasis(layouts []kernel.Part) {
	for i := range layouts {
		s.basis = append(s.basis, s.newPart(plan.Float(kernel.F16).Parts(s.headDim)[0], &layouts[i], true))
	}
}

func (s *side) newPart(stretch kernel.Stretch, layout *kernel.Part, keys bool) *part {
	p := &part{b: s.b, Stretch: stretch, layout: layout, keys: keys, firstWord: s.words, read: tile.Val.Stream}
	p.half = halfOf(plan.LevelCode(stretch.Coding, keys))
	s.words += plan.Words(*layout)
	return p
}

// whole is the one part of an exact side, or of any side of values.
func (s *side) whole() *part { return s.parts[0] }

// half is the type that the side's levels expand to.
func (s *side) half() tile.Half { return s.parts[0].half }

// plain reports whether the side is stored as in an exact page.
func (s *side) plain() bool {
	return s.whole().Float() && s.whole().Channels == s.headDim && s.basis == nil
}

// reread makes load keep the side in the caches, for the other blocks that read it.
func (s *side) reread() {
	for _, p := range slices.Concat(s.parts, s.basis) {
		p.read = tile.Val.Load
	}
}

// load reads the lane's share of a tile.
func (s *side) load(at place) []tile.Val {
	var packed []tile.Val
	for _, p := range s.parts {
		packed = append(packed, p.load(at)...)
	}
	for _, p := range s.basis {
		packed = append(packed, p.load(place{tile: at.page})...)
	}
	return tile.Named(s.name+"_bits", packed)
}

// expand returns the numbers that packed stands for, in the type of the side's exact pages.
func (s *side) expand(packed []tile.Val) sheet { return s.expandSome(packed, everyCell) }

func everyCell(kernel.Cell) bool { return true }

// expandSome may leave out the quads that are not wanted.
func (s *side) expandSome(packed []tile.Val, wanted func(kernel.Cell) bool) sheet {
	if s.basis != nil {
		wanted = everyCell
	}
	numbers := sheet{}
	for _, p := range s.parts {
		p.expand(packed, wanted, numbers)
	}
	if s.basis == nil {
		return numbers
	}
	var basis []sheet
	for _, p := range s.basis {
		basis = append(basis, sheet{})
		p.expand(packed, everyCell, basis[len(basis)-1])
	}
	return rebuild(s.b, numbers, basis, s.headDim).rounded(s.headDim)
}

// clearFrom zeroes an exact side from token count on. Unused slots may hold NaN,
// which a weight of zero would not hide.
func (s *side) clearFrom(count tile.Val, packed []tile.Val) []tile.Val {
	cleared := slices.Clone(packed)
	for w := range s.words {
		cleared[w] = s.whole().token(w/2).Lt(count).Select(packed[w], 0)
	}
	return cleared
}

// floats widens a quad of f16.
func (q quad) floats() []tile.Val { return tile.F16.Widen(q[:]) }

func roundQuad(h tile.Half, x []tile.Val) quad {
	return quad{h.Saturate(x[0], x[1]), h.Saturate(x[2], x[3])}
}
