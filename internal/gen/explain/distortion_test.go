package explain

import (
	"math"
	"testing"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// planned returns the formats and layouts of a spec, without its kernels.
func planned(t *testing.T, text string) *kernel.Manifest {
	t.Helper()
	s, err := spec.Parse("s.yaml", []byte("version: 1\n"+text))
	if err != nil {
		t.Fatal(err)
	}
	p, err := plan.New(s)
	if err != nil {
		t.Fatal(err)
	}
	m := &kernel.Manifest{Formats: p.Formats}
	for _, a := range p.Attention {
		m.Attention = append(m.Attention, a.Attention)
	}
	return m
}

// The tq formats reproduce TurboQuant's .0093, .0340 and .116, and each vq format is below its peer.
func TestCodebooksMeetTheirBounds(t *testing.T) {
	m := planned(t, "")
	for name, bounds := range map[string][2]float64{
		"tq4": {.0090, .00935}, "tq3": {.0330, .0340}, "tq2": {.114, .116},
		"vq4": {.0074, .0081}, "vq3": {.0288, .0305}, "vq2": {.0935, .098},
		"vq3.5": {.0145, .0155}, "vq2.5": {.055, .058},
	} {
		keys, values := Measure(m.Format(name), true, 128, 16), Measure(m.Format(name), false, 128, 16)
		t.Logf("%s: keys %+v, values %+v", name, keys, values)
		if values.MSE < bounds[0] || values.MSE > bounds[1] {
			t.Errorf("%s: error %.5f, want %g to %g", name, values.MSE, bounds[0], bounds[1])
		}
		// A value is a projection, and a key is that projection stretched to slope one.
		near(t, name+" value slope", values.Slope, 1-values.MSE, 2e-4)
		near(t, name+" key slope", keys.Slope, 1, 2e-4)
		near(t, name+" key error", keys.MSE, values.MSE/(1-values.MSE), 0.01*values.MSE)
	}
}

func TestOtherCodesLoseWhatTheoryPredicts(t *testing.T) {
	m := planned(t, "")
	// The mean square of the range of 32 and of 128 Gaussian numbers.
	const range32, range128 = 17.6, 27.2
	uniform := func(squaredRange, levels float64) float64 { return squaredRange / (levels - 1) / (levels - 1) / 12 }
	for name, want := range map[string]float64{
		// Rounding to p bits of precision loses 0.18·4^-p of a spread-out signal.
		"f16": 0.18 / (1 << 22), "bf16": 0.18 / (1 << 16), "fp8": 0.18 / (1 << 8),
		"int8": uniform(range32, 256), "int4": uniform(range32, 16),
		"rq6": uniform(range128, 64), "rq5": uniform(range128, 32),
		"pca32": 0.75, "rope32": 0.75,
	} {
		got := Measure(m.Format(name), true, 128, 16)
		near(t, name+" error", got.MSE, want, 0.08*want)
		near(t, name+" slope", got.Slope, 1-want*float64(min(m.Format(name).Rank, 1)), 0.005)
	}
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %g, want %g", what, got, want)
	}
}
