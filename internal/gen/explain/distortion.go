package explain

import (
	"math"
	"math/rand/v2"

	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/runtime/kernel"
)

// sampleValues is enough to pin a squared error to about half a percent.
const sampleValues = 1 << 18

// Distortion compares Gaussian vectors y with what is read back, z.
type Distortion struct {
	// MSE is Σ|y-z|² / Σ|y|².
	MSE float64
	// Slope is Σ⟨y,z⟩ / Σ|y|², the factor by which inner products shrink.
	Slope float64
}

// Measure returns the distortion of seeded Gaussian keys, or else values, in pages
// that the format fits.
func Measure(f *kernel.Format, keys bool, headDim, pageTokens int) Distortion {
	// A rotated Gaussian vector is Gaussian again, so only the transform's gain is applied.
	gain := 1.0
	if f.Rotated() {
		gain /= math.Sqrt(float64(headDim))
	}
	random := rand.New(rand.NewPCG(1, 1))
	pageCodec, n := codec.New(f, keys, headDim, pageTokens), pageTokens*headDim
	y, exact, cold := make([]float64, n), make([]float32, n), make([]float32, n)
	var energy, overlap, loss float64
	for range sampleValues / n {
		for i := range y {
			y[i] = gain * random.NormFloat64()
			exact[i] = float32(y[i])
		}
		pageCodec.RoundTrip(cold, exact)
		for i, x := range y {
			z := float64(cold[i])
			energy += x * x
			overlap += x * z
			loss += (x - z) * (x - z)
		}
	}
	return Distortion{MSE: loss / energy, Slope: overlap / energy}
}
