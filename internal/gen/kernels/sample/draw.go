package sample

import (
	"math"

	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	drawBytes = 48
	drawsDoc  = "is 12 words for each row, of which zeros mean a greedy draw: f32 temperature, seed, flags (1 filtered, 2 edited, 4 wants entropy), " +
		"top log-probabilities; top-k or 0, f32 top-p, f32 temperature times ln(min-p), the start of its edits in words; " +
		"f32 repetition, presence and frequency penalties, and the row of results whose token the edits lack, or -1"
)

// draw is a row's settings.
type draw struct {
	temperature, seed, filtered, edited, topCount tile.Val
	wantsEntropy                                  tile.Val
	topK, topP, minGap, editsStart                tile.Val
	repetition, presence, frequency, inFlight     tile.Val
}

func loadDraw(at tile.Val) draw {
	a, b, c := at.Load(0, 4), at.Load(16, 4), at.Load(32, 4)
	return draw{
		temperature: a[0].AsFloat().Named("temperature"), seed: a[1].Named("seed"),
		filtered: a[2].And(1).Ne(0).Named("filtered"), edited: a[2].And(2).Ne(0).Named("edited"), topCount: a[3].Named("top_count"),
		wantsEntropy: a[2].And(4).Ne(0).Named("wants_entropy"),
		topK:         b[0].Named("top_k"), topP: b[1].AsFloat().Named("top_p"), minGap: b[2].AsFloat().Named("min_gap"), editsStart: b[3].Named("edits_start"),
		repetition: c[0].AsFloat().Named("repetition"), presence: c[1].AsFloat().Named("presence"),
		frequency: c[2].AsFloat().Named("frequency"), inFlight: c[3].Named("in_flight"),
	}
}

// scorer returns a function whose highest result is the draw: value/temperature + noise.
// Below temperature 1 that is scaled by the temperature, so that nothing overflows.
func (r *row) scorer() func(value, token tile.Val) tile.Val {
	valueWeight := r.Float(1).Div(r.temperature.Max(1)).Named("value_weight")
	noiseWeight := r.temperature.Min(1).Named("noise_weight")
	return func(value, token tile.Val) tile.Val {
		return gumbel(Noise(r.seed, token)).Fma(noiseWeight, value.Mul(valueWeight))
	}
}

// temperedRate is the factor that makes a difference of values a power of two.
func (r *row) temperedRate() tile.Val {
	return r.Float(math.Log2E).Div(r.temperature).Min(math.MaxFloat32).Named("rate")
}

// Noise is batch.Noise.
func Noise(seed, token tile.Val) tile.Val {
	return mix(mix(token).Add(seed)).Shr(9).ToFloat().Add(0.5).Mul(1.0 / (1 << 23)).Named("uniform")
}

func mix(x tile.Val) tile.Val {
	x = x.Xor(x.Shr(16)).Mul(0x85ebca6b)
	x = x.Xor(x.Shr(13)).Mul(0xc2b2ae35)
	return x.Xor(x.Shr(16)).Named("hash")
}

// gumbel returns -ln(-ln u). The tokens that win have u near 1, where the
// hardware's logarithm has few correct digits, so a series takes over there.
func gumbel(u tile.Val) tile.Val {
	d := u.Neg().Add(1)
	series := d.Fma(1.0/5, 1.0/4).Fma(d, 1.0/3).Fma(d, 1.0/2).Fma(d, 1).Mul(d)
	return ln(d.Lt(1.0/16).Select(series, ln(u).Neg())).Neg().Named("noise")
}
