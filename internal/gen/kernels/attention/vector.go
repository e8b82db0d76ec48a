package attention

import (
	"math"
	"math/bits"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/ir/tile"
)

// teamLanes is the number of adjacent lanes that hold one vector.
const teamLanes = plan.PatchChannels / plan.QuadChannels

// vector is one head's channels across a team: member m holds quad m of every patch.
type vector []tile.Val

func team(b *tile.Builder) tile.Val   { return b.Thread().Div(teamLanes).Named("team") }
func member(b *tile.Builder) tile.Val { return b.Thread().Rem(teamLanes).Named("member") }

func (v vector) patches() int { return len(v) / plan.QuadChannels }

func (v vector) quad(patch int) []tile.Val {
	return v[patch*plan.QuadChannels:][:plan.QuadChannels]
}

// loadVector reads f32 channels, given the address of the member's first quad.
func loadVector(address tile.Val, headDim int) vector {
	var v vector
	for channel := 0; channel < headDim; channel += plan.PatchChannels {
		v = append(v, tile.Floats(address.Load(4*channel, plan.QuadChannels))...)
	}
	return v
}

// storeHalves rounds v, and writes each patch's quad at address + offset(patch).
func (v vector) storeHalves(h tile.Half, address tile.Val, offset func(patch int) int) {
	for patch := range v.patches() {
		x := slices.Clone(v.quad(patch))
		if h == tile.F16 {
			for i := range x {
				x[i] = x[i].Max(-half.MaxF16).Min(half.MaxF16)
			}
		}
		address.Store(offset(patch), h.Pack(x[0], x[1]), h.Pack(x[2], x[3]))
	}
}

// inOrder is the offset of a patch in a plain array of halves.
func inOrder(patch int) int { return 2 * patch * plan.PatchChannels }

func (v vector) times(factor any) vector {
	scaled := make(vector, len(v))
	for i, x := range v {
		scaled[i] = x.Mul(factor)
	}
	return scaled
}

// flip multiplies by a format's signs.
func (v vector) flip(b *tile.Builder, signs string) vector {
	flipped := make(vector, len(v))
	for i, x := range v {
		negative := 0 // a bit for each member
		for m := range teamLanes {
			channel := i/plan.QuadChannels*plan.PatchChannels + m*plan.QuadChannels + i%plan.QuadChannels
			if signs[channel] == '-' {
				negative |= 1 << m
			}
		}
		flipped[i] = x.AsInt().Xor(b.Int(negative).Shr(member(b)).Shl(31)).AsFloat()
	}
	return flipped
}

// mix multiplies by the matrix M of kernel.Format: Hadamard butterflies over the
// head dim's power of two, and a Hartley transform over its odd factor.
func (v vector) mix(b *tile.Builder) vector {
	v = slices.Clone(v)
	even := 1 << bits.TrailingZeros(uint(len(v)))
	for stride := 1; stride < even; stride *= 2 {
		for i := range v {
			if i&stride == 0 {
				v[i], v[i+stride] = v[i].Add(v[i+stride]), v[i].Sub(v[i+stride])
			}
		}
	}
	for stride := 1; stride < teamLanes; stride *= 2 {
		sign := member(b).And(stride).Eq(0).Select(b.Float(1), -1).Named("sign")
		for i, x := range v {
			v[i] = x.Fma(sign, x.ShuffleXor(stride))
		}
	}
	odd := len(v) / even
	mixed := make(vector, len(v))
	for i := range mixed {
		mixed[i] = v[i%even]
		for a := 1; a < odd; a++ {
			sin, cos := math.Sincos(2 * math.Pi * float64(i/even*a%odd) / float64(odd))
			mixed[i] = v[a*even+i%even].Fma(cos+sin, mixed[i])
		}
	}
	return mixed
}
