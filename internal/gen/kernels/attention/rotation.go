package attention

import (
	"math"
	"math/bits"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// unrotate undoes a format's rotation, if it has one.
func (t team) unrotate(v []tile.Val, f *kernel.Format) []tile.Val {
	if !f.Rotated() {
		return v
	}
	t.b.Note("Undo the rotation.")
	return t.flip(t.mix(v), f.Signs)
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
