package attention

import (
	"math/bits"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// team is the adjacent lanes that hold one head's vector. They take a quad each,
// in turn, so a lane's share is every so many quads.
type team struct {
	b              *tile.Builder
	lanes, headDim int
}

// widestTeam is the most lanes, up to a limit, that get equally many quads.
func widestTeam(headDim, limit int) int {
	return min(1<<bits.TrailingZeros(uint(headDim))/plan.QuadChannels, limit)
}

func newTeam(b *tile.Builder, headDim int) team {
	return team{b, widestTeam(headDim, plan.PatchChannels/plan.QuadChannels), headDim}
}

func (t team) index() tile.Val  { return t.b.Thread().Div(t.lanes).Named("team") }
func (t team) member() tile.Val { return t.b.Thread().Rem(t.lanes).Named("member") }

// channel is the lane's first channel.
func (t team) channel() tile.Val { return t.member().Mul(plan.QuadChannels) }

func (t team) zeros() []tile.Val { return slices.Repeat([]tile.Val{t.b.Float(0)}, t.headDim/t.lanes) }

// eachQuad visits the lane's quads: where each starts in its share, and in that of member 0.
func (t team) eachQuad(visit func(at, channel int)) {
	for at := 0; at < t.headDim/t.lanes; at += plan.QuadChannels {
		visit(at, at*t.lanes)
	}
}

// own returns the address of the lane's first channel in a vector, in global or
// shared memory.
func (t team) own(vector tile.Val, channelBytes int) tile.Val {
	return vector.At(t.member(), plan.QuadChannels*channelBytes)
}

// reader is one of the loads of a tile.Val.
type reader func(address tile.Val, offset, words int) []tile.Val

func (t team) load(vector tile.Val) []tile.Val { return t.loadWith(tile.Val.Load, vector) }

func (t team) loadWith(read reader, vector tile.Val) []tile.Val {
	var v []tile.Val
	t.eachQuad(func(_, channel int) {
		v = append(v, tile.Floats(read(t.own(vector, 4), 4*channel, plan.QuadChannels))...)
	})
	return v
}

func (t team) store(vector tile.Val, v []tile.Val) {
	t.eachQuad(func(at, channel int) { t.own(vector, 4).Store(4*channel, v[at:at+plan.QuadChannels]...) })
}

func (t team) storeHalves(vector tile.Val, h tile.Half, v []tile.Val) {
	t.eachQuad(func(at, channel int) {
		q := roundQuad(h, v[at:])
		t.own(vector, 2).Store(2*channel, q[:]...)
	})
}

func (t team) loadHalves(vector tile.Val, h tile.Half) (v []tile.Val) {
	t.eachQuad(func(_, channel int) { v = append(v, h.Widen(t.own(vector, 2).Load(2*channel, 2))...) })
	return v
}

// eachSlot visits the lane's quads of a token in an exact tile: where each starts in its share, and in the tile.
func (t team) eachSlot(address tile.Val, p *part, token tile.Val, visit func(at int, slot tile.Val, offset int)) {
	t.eachQuad(func(at, channel int) {
		offset := func(token, member int) int {
			return plan.Locate(p.layout, kernel.Cell{Token: token, Channel: channel + member*plan.QuadChannels})
		}
		byToken := spread(token, kernel.TileTokens, func(token int) int { return offset(token, 0) })
		byMember := spread(t.member(), t.lanes, func(member int) int { return offset(0, member) })
		visit(at, address.Offset(byToken.Add(byMember)).Named("slot"), offset(0, 0))
	})
}

// spread computes f(x % n) - f(0), where each bit of x adds its own amount to f.
func spread(x tile.Val, n int, f func(int) int) tile.Val {
	sum := x.And(0)
	for bit := 0; 1<<bit < n; bit++ {
		sum = sum.Add(x.Shr(bit).And(1).Mul(f(1<<bit) - f(0)))
	}
	return sum
}

func times(v []tile.Val, factor any) []tile.Val {
	scaled := make([]tile.Val, len(v))
	for i, x := range v {
		scaled[i] = x.Mul(factor)
	}
	return scaled
}
