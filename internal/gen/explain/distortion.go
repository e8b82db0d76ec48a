package explain

import (
	"math"
	"math/rand/v2"

	"github.com/kerf/kerf/internal/half"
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

// Measure returns a format's distortion of seeded Gaussian keys and values.
func Measure(f *kernel.Format, headDim int) (keys, values Distortion) {
	// A rotated Gaussian vector is Gaussian again, so only the transform's gain is applied.
	gain := 1.0
	if f.Rotated() {
		gain /= math.Sqrt(float64(headDim))
	}
	random := rand.New(rand.NewPCG(1, 1))
	y, stored := make([]float64, headDim), make([]float64, headDim)
	var keySums, valueSums sums
	for range sampleValues / headDim {
		for i := range y {
			y[i] = gain * random.NormFloat64()
			stored[i] = round(f.ExactCode(), y[i])
		}
		keyScale, valueScale := 1.0, 1.0
		if f.Compressed() {
			keyScale, valueScale = quantise(f, stored)
		}
		keySums.add(y, stored, keyScale)
		valueSums.add(y, stored, valueScale)
	}
	return keySums.distortion(), valueSums.distortion()
}

func round(code kernel.Code, x float64) float64 {
	if code == kernel.BF16 {
		return float64(half.FromBF16(half.BF16(float32(x))))
	}
	return float64(half.FromF16(half.F16(float32(x))))
}

// quantise replaces y by its codebook entries, and returns their scale as a key and as a value.
func quantise(f *kernel.Format, y []float64) (keyScale, valueScale float64) {
	var energy, overlap, entryEnergy float64
	for _, x := range y {
		energy += x * x
	}
	rms := math.Sqrt(energy / float64(len(y)))
	for first := 0; first < len(y); first += f.Dims {
		run := y[first : first+f.Dims]
		for i, value := range nearest(f.Entries, run, rms) {
			e := float64(value)
			overlap += run[i] * e
			entryEnergy += e * e
			run[i] = e
		}
	}
	return round(kernel.BF16, energy/overlap), round(kernel.BF16, overlap/entryEnergy)
}

// nearest returns the entry that is nearest to run / rms.
func nearest(entries []float32, run []float64, rms float64) []float32 {
	best, least := 0, math.Inf(1)
	for first := 0; first < len(entries); first += len(run) {
		distance := 0.0
		for i, x := range run {
			d := x - rms*float64(entries[first+i])
			distance += d * d
		}
		if distance < least {
			best, least = first, distance
		}
	}
	return entries[best : best+len(run)]
}

type sums struct{ energy, overlap, loss float64 }

func (s *sums) add(y, stored []float64, scale float64) {
	for i, x := range y {
		z := scale * stored[i]
		s.energy += x * x
		s.overlap += x * z
		s.loss += (x - z) * (x - z)
	}
}

func (s *sums) distortion() Distortion {
	return Distortion{MSE: s.loss / s.energy, Slope: s.overlap / s.energy}
}
