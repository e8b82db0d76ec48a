package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// stageAheadWords is the largest side that is fetched a stage ahead of its use.
const stageAheadWords = 40

// stage is a few tiles of the route expanded into shared memory, for all warps of a
// block. Each side of each tile has a warp to expand it.
type stage struct {
	*task
	tiles int
	// rowBytes is padded so that eight rows fall in different banks.
	rowBytes     int
	keys, values staged
}

// staged is a side's halves, in the type of its exact pages: [token][channel] at an offset.
type staged struct {
	offset      int
	exact, cold *side
}

func newStage(t *task) *stage {
	s := &stage{task: t, tiles: t.Launch.StageTiles, rowBytes: 2*t.HeadDim + 16}
	s.keys = staged{t.b.Shared(s.tiles * kernel.TileTokens * s.rowBytes), t.exact.keys, t.cold.keys}
	s.values = staged{t.b.Shared(s.tiles * kernel.TileTokens * s.rowBytes), t.exact.values, t.cold.values}
	return s
}

// each fills the stage all along the route. If there is room, each is fetched while
// the one before is in use.
func (s *stage) each(use func(first tile.Val)) {
	b, lead := s.b, 0
	words := max(s.keys.exact.words, s.keys.cold.words, s.values.exact.words, s.values.cold.words)
	if words <= stageAheadWords {
		lead = s.tiles
	}
	packed := b.EqualVars("packed", words, b.Int(0))
	// The round before the first only fetches. An empty route has none.
	b.For("first", s.length().Gt(0).Select(b.Int(-lead), 0), s.length(), s.tiles, func(first tile.Val) {
		index := func(lead int) tile.Val { return s.clamp(first.Add(lead).Add(s.ownTile())).Named("index") }
		page := s.page(index(lead))
		fetch := func() { s.onOwnSide(func(own staged) { s.fetch(own, packed, page, index(lead)) }) }
		if lead == 0 {
			fetch()
		}
		b.If(first.Ge(0), func() {
			b.Barrier()
			b.Note("Each warp expands one side of one tile.")
			s.onOwnSide(func(own staged) { s.fill(own, tile.Values(packed), index(0)) })
			b.Barrier()
		})
		if lead > 0 {
			fetch()
		}
		b.If(first.Ge(0), func() { use(first) })
	})
}

// ownTile is the tile of the stage that the warp expands.
func (s *stage) ownTile() tile.Val { return s.b.Warp().Div(2) }

// onOwnSide runs do for the side that the warp expands, if any.
func (s *stage) onOwnSide(do func(staged)) {
	choose := func() { s.b.IfElse(s.b.Warp().Rem(2).Eq(0), func() { do(s.keys) }, func() { do(s.values) }) }
	if 2*s.tiles < plan.PrefillUnits {
		s.b.If(s.ownTile().Lt(s.tiles), choose)
	} else {
		choose()
	}
}

func (s *stage) fetch(own staged, packed []*tile.Var, page, index tile.Val) {
	from := func(pages headPages, side *side) func() {
		return func() { tile.Assign(packed[:side.words], side.load(pages.tile(page, s.tile(index)))) }
	}
	s.b.IfElse(s.isCold(index), from(s.cold, own.cold), from(s.exact, own.exact))
}

func (s *stage) fill(own staged, packed []tile.Val, index tile.Val) {
	exact := func() {
		words := packed
		// The mask replaces scores, so keys need no clearing.
		if !own.exact.whole().keys {
			words = own.exact.clearFrom(s.written(index), packed)
		}
		s.store(own, own.exact.expand(words))
	}
	if own.cold.plain() {
		exact()
		return
	}
	s.b.IfElse(s.isCold(index), func() { s.store(own, own.cold.expand(packed)) }, exact)
}

func (s *stage) store(own staged, numbers sheet) {
	whole := own.exact.whole()
	for i := range whole.quads() {
		tokens, channels := whole.shift(i)
		corner := s.ownTile().Mul(kernel.TileTokens).Add(tokens).Mul(s.rowBytes).Add(channels.Mul(2))
		corner.Named("corner").Store(s.offset(own, whole.cell(i)), numbers.words(s.b, whole.cell(i))...)
	}
}

func (s *stage) offset(side staged, cell kernel.Cell) int {
	return side.offset + cell.Token*s.rowBytes + 2*cell.Channel
}

// keyOperands returns the transposed keys of 16 channels: for 8 tokens, and for the next 8.
// Tokens count from the tile at step.
func (s *stage) keyOperands(step tile.Val, corner kernel.Cell) [2]tile.B {
	lane := s.b.Lane()
	row := lane.Rem(8).Add(lane.Div(16).Mul(8)).Mul(s.rowBytes).Add(lane.Div(8).Rem(2).Mul(16)).At(step, kernel.TileTokens*s.rowBytes).Named("key_row")
	return operandPair(s.keys.exact.half(), row.LoadMatrices(s.offset(s.keys, corner), false))
}

// valueOperands returns the values of 16 tokens: for 8 channels, and for the next 8.
// Tokens count likewise, and channels from first.
func (s *stage) valueOperands(step, first tile.Val, corner kernel.Cell) [2]tile.B {
	lane := s.b.Lane()
	row := lane.Rem(16).Mul(s.rowBytes).Add(lane.Div(16).Mul(16)).Add(first.Mul(2)).At(step, kernel.TileTokens*s.rowBytes).Named("value_row")
	return operandPair(s.values.exact.half(), row.LoadMatrices(s.offset(s.values, corner), true))
}

func operandPair(h tile.Half, words [4]tile.Val) [2]tile.B {
	return [2]tile.B{{Type: h, Words: [2]tile.Val(words[:2])}, {Type: h, Words: [2]tile.Val(words[2:])}}
}
