package attention

import (
	"math"
	"math/bits"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
)

// team is the adjacent lanes that hold one head's vector. They take a quad each,
// in turn, so a lane's share is every so many quads.
type team struct {
	b              *tile.Builder
	lanes, headDim int
}

func teamLanes(headDim int) int { return widestTeam(headDim, plan.PatchChannels/plan.QuadChannels) }

// widestTeam is the most lanes, up to a limit, that get equally many quads.
func widestTeam(headDim, limit int) int {
	return min(1<<bits.TrailingZeros(uint(headDim))/plan.QuadChannels, limit)
}

func newTeam(b *tile.Builder, headDim int) team { return team{b, teamLanes(headDim), headDim} }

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

func times(v []tile.Val, factor any) []tile.Val {
	scaled := make([]tile.Val, len(v))
	for i, x := range v {
		scaled[i] = x.Mul(factor)
	}
	return scaled
}

// flip multiplies by a format's signs.
func (t team) flip(v []tile.Val, signs string) []tile.Val {
	var flipped []tile.Val
	t.eachQuad(func(at, channel int) {
		for c, x := range v[at : at+plan.QuadChannels] {
			negative := 0 // a bit for each member
			for m := range t.lanes {
				if signs[channel+m*plan.QuadChannels+c] == '-' {
					negative |= 1 << m
				}
			}
			flipped = append(flipped, x.AsInt().Xor(t.b.Int(negative).Shr(t.member()).Shl(31)).AsFloat())
		}
	})
	return flipped
}

// mix multiplies by the matrix M of kernel.Format: Hadamard butterflies over the
// head dim's power of two, and a Hartley transform over its odd factor.
func (t team) mix(v []tile.Val) []tile.Val {
	v = slices.Clone(v)
	even := 1 << bits.TrailingZeros(uint(len(v)))
	for stride := 1; stride < even; stride *= 2 {
		for i := range v {
			if i&stride == 0 {
				v[i], v[i+stride] = v[i].Add(v[i+stride]), v[i].Sub(v[i+stride])
			}
		}
	}
	for stride := 1; stride < t.lanes; stride *= 2 {
		sign := t.member().And(stride).Eq(0).Select(t.b.Float(1), -1).Named("sign")
		for i, x := range v {
			v[i] = x.Fma(sign, x.ShuffleXor(stride))
		}
	}
	odd := len(v) / even
	mixed := make([]tile.Val, len(v))
	for i := range mixed {
		mixed[i] = v[i%even]
		for a := 1; a < odd; a++ {
			sin, cos := math.Sincos(2 * math.Pi * float64(i/even*a%odd) / float64(odd))
			mixed[i] = v[a*even+i%even].Fma(cos+sin, mixed[i])
		}
	}
	return mixed
}
