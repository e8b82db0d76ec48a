package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	prefillWarps = 8
	// stageAheadWords is the largest side that is fetched a stage ahead of its use.
	stageAheadWords = 40
)

// stage is a few tiles expanded into shared memory, for all warps of a block. Each
// side of each tile has a warp to expand it.
type stage struct {
	b     *tile.Builder
	tiles int
	// rowBytes is padded so that eight rows fall in different banks.
	rowBytes     int
	keys, values staged
}

// staged is a side's halves: [token][channel] at an offset, dealt out like an exact tile.
type staged struct {
	offset int
	exact  *part
}

func newStage(b *tile.Builder, tiles int, exact *pool) *stage {
	s := &stage{b: b, tiles: tiles, rowBytes: 2*exact.keys.headDim + 16}
	s.keys = staged{b.Shared(tiles * kernel.TileTokens * s.rowBytes), exact.keys.whole()}
	s.values = staged{b.Shared(tiles * kernel.TileTokens * s.rowBytes), exact.values.whole()}
	return s
}

// ownTile is the tile of the stage that the warp expands.
func (s *stage) ownTile() tile.Val { return s.b.Warp().Div(2) }

// onOwnSide runs do for the side that the warp expands, if any.
func (s *stage) onOwnSide(p *pool, do func(*side, staged)) {
	choose := func() {
		s.b.IfElse(s.b.Warp().Rem(2).Eq(0), func() { do(p.keys, s.keys) }, func() { do(p.values, s.values) })
	}
	if 2*s.tiles < prefillWarps {
		s.b.If(s.ownTile().Lt(s.tiles), choose)
	} else {
		choose()
	}
}

// registers declares room for either side of a packed tile. It returns nil if that is too much.
func (s *stage) registers(p *pool) []*tile.Var {
	words := max(p.keys.words, p.values.words)
	if words > stageAheadWords {
		return nil
	}
	return s.b.Vars("packed", slices.Repeat([]tile.Val{s.b.Int(0)}, words))
}

func (s *stage) fetch(p *pool, packed []*tile.Var, at place) {
	s.onOwnSide(p, func(own *side, _ staged) { tile.Assign(packed[:own.words], own.load(at)) })
}

// fill expands the tiles that read returns.
func (s *stage) fill(p *pool, read func(*side) []tile.Val) {
	s.b.Note("Each warp expands one side of one tile.")
	s.onOwnSide(p, func(own *side, to staged) {
		numbers := own.expand(read(own), own.half())
		for i := range to.exact.quads() {
			if q, kept := numbers[to.exact.cell(i)]; kept {
				tokens, channels := to.exact.shift(i)
				corner := s.ownTile().Mul(kernel.TileTokens).Add(tokens).Mul(s.rowBytes).Add(channels.Mul(2))
				corner.Named("corner").Store(s.offset(to, to.exact.cell(i)), q[:]...)
			}
		}
	})
}

func (s *stage) offset(side staged, cell kernel.Cell) int {
	return side.offset + cell.Token*s.rowBytes + 2*cell.Channel
}

// keyOperands returns the transposed keys of 16 channels: for 8 tokens, and for the next 8.
func (s *stage) keyOperands(h tile.Half, corner kernel.Cell) [2]tile.B {
	lane := s.b.Lane()
	row := lane.Rem(8).Add(lane.Div(16).Mul(8)).Mul(s.rowBytes).Add(lane.Div(8).Rem(2).Mul(16)).Named("key_row")
	return operandPair(h, row.LoadMatrices(s.offset(s.keys, corner), false))
}

// valueOperands returns the values of 16 tokens: for 8 channels, and for the next 8.
// Channels count from first.
func (s *stage) valueOperands(h tile.Half, first tile.Val, corner kernel.Cell) [2]tile.B {
	lane := s.b.Lane()
	row := lane.Rem(16).Mul(s.rowBytes).Add(lane.Div(16).Mul(16)).Add(first.Mul(2)).Named("value_row")
	return operandPair(h, row.LoadMatrices(s.offset(s.values, corner), true))
}

func operandPair(h tile.Half, words [4]tile.Val) [2]tile.B {
	return [2]tile.B{{Type: h, Words: [2]tile.Val(words[:2])}, {Type: h, Words: [2]tile.Val(words[2:])}}
}
