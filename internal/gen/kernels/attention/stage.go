package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	stageTiles  = 4
	stageTokens = stageTiles * kernel.TileTokens
	// stageWarps gives each side of each tile a warp to expand it.
	stageWarps = 2 * stageTiles
)

// stage is a few tiles expanded into shared memory, for all warps of a block.
type stage struct {
	b *tile.Builder
	// rowBytes is padded so that eight rows fall in different banks.
	rowBytes     int
	keys, values staged
}

// staged is the offsets of a side's halves, [token][channel], and f32 scales.
type staged struct{ rows, scales int }

func newStage(b *tile.Builder, headDim int) *stage {
	s := &stage{b: b, rowBytes: 2*headDim + 16}
	for _, side := range []*staged{&s.keys, &s.values} {
		*side = staged{rows: b.Shared(stageTokens * s.rowBytes), scales: b.Shared(stageTokens * 4)}
	}
	return s
}

// ownTile is the tile of the stage that the warp expands.
func (s *stage) ownTile() tile.Val { return s.b.Warp().Div(2) }

// onOwnSide runs do for the side that the warp expands.
func (s *stage) onOwnSide(p *pool, do func(side, staged)) {
	s.b.IfElse(s.b.Warp().Rem(2).Eq(0), func() { do(p.keys, s.keys) }, func() { do(p.values, s.values) })
}

// registers declares room for either side of a packed tile.
func (s *stage) registers(p *pool) []*tile.Var {
	words := max(p.keys.packedWords(), p.values.packedWords())
	return s.b.Vars("packed", slices.Repeat([]tile.Val{s.b.Int(0)}, words))
}

func (s *stage) fetch(p *pool, packed []*tile.Var, address tile.Val) {
	s.onOwnSide(p, func(own side, _ staged) { tile.Assign(packed[:own.packedWords()], own.load(address)) })
}

// fill expands the fetched tiles. Of the warp's tile, only the first tokens are
// in use; nil means all.
func (s *stage) fill(p *pool, fetched []*tile.Var, tokens *tile.Val) {
	b := s.b
	b.Note("Each warp expands one side of one tile.")
	s.onOwnSide(p, func(own side, to staged) {
		packed := tile.Values(fetched)
		if tokens != nil {
			packed = own.clearFrom(*tokens, packed)
		}
		firstToken := s.ownTile().Mul(kernel.TileTokens)
		corner := firstToken.Add(own.token(0)).Mul(s.rowBytes).Add(own.channel(0).Mul(2)).Named("corner")
		for i := 0; i < len(own.Quads); i += 2 {
			x, y := own.expand(packed, i), own.expand(packed, i+1)
			first, second := s.offset(to, own.Quads[i]), s.offset(to, own.Quads[i+1])
			if second == first+8 {
				corner.Store(first, x[0], x[1], y[0], y[1])
			} else {
				corner.Store(first, x[:]...)
				corner.Store(second, y[:]...)
			}
		}
		if own.scaled() {
			b.If(b.InGroup().Eq(0), func() {
				for half, scale := range own.scales(packed) {
					firstToken.Add(b.Group()).Mul(4).Store(to.scales+half*8*4, scale)
				}
			})
		}
	})
}

func (s *stage) offset(side staged, cell kernel.Cell) int {
	return side.rows + cell.Token*s.rowBytes + 2*cell.Channel
}

// keyOperands returns the transposed keys of 16 channels: for 8 tokens, and for the next 8.
func (s *stage) keyOperands(h tile.Half, corner kernel.Cell) [2]tile.B {
	lane := s.b.Lane()
	row := lane.Rem(8).Add(lane.Div(16).Mul(8)).Mul(s.rowBytes).Add(lane.Div(8).Rem(2).Mul(16)).Named("key_row")
	return operandPair(h, row.LoadMatrices(s.offset(s.keys, corner), false))
}

// valueOperands returns the values of 16 tokens: for 8 channels, and for the next 8.
func (s *stage) valueOperands(h tile.Half, corner kernel.Cell) [2]tile.B {
	lane := s.b.Lane()
	row := lane.Rem(16).Mul(s.rowBytes).Add(lane.Div(16).Mul(16)).Named("value_row")
	return operandPair(h, row.LoadMatrices(s.offset(s.values, corner), true))
}

func operandPair(h tile.Half, words [4]tile.Val) [2]tile.B {
	return [2]tile.B{{Type: h, Words: [2]tile.Val(words[:2])}, {Type: h, Words: [2]tile.Val(words[2:])}}
}

// scale multiplies the columns of c, which are 8 tokens from token on, by a side's scales.
func (s *stage) scale(c tile.C, own side, from staged, token int) tile.C {
	if !own.scaled() {
		return c
	}
	scales := tile.Floats(s.b.InGroup().Mul(8).Load(from.scales+4*token, 2))
	for i := range c {
		c[i] = c[i].Mul(scales[i%2])
	}
	return c
}
