package explain

import (
	"math"
	"testing"

	"github.com/kerf/kerf/internal/gen/codebook"
	"github.com/kerf/kerf/runtime/kernel"
)

func TestCodebooksMeetTheirBounds(t *testing.T) {
	for _, c := range []struct {
		bits, dims  int
		least, most float64
	}{
		{4, 1, .0090, .00935}, {3, 1, .0330, .0340}, {2, 1, .114, .116},
		{4, 2, .0074, .0077}, {3, 2, .0288, .0295}, {2, 4, .0935, .0955},
	} {
		entries, err := codebook.Entries(c.bits*c.dims, c.dims)
		if err != nil {
			t.Fatal(err)
		}
		f := &kernel.Format{Code: kernel.Codebook, Bits: float64(c.bits), Dims: c.dims, Entries: entries, Signs: codebook.Signs(1)}
		keys, values := Measure(f, 128)
		t.Logf("%d bits, %d dims: keys %+v, values %+v", c.bits, c.dims, keys, values)
		if values.MSE < c.least || values.MSE > c.most {
			t.Errorf("%d bits, %d dims: error %.5f, want %g to %g", c.bits, c.dims, values.MSE, c.least, c.most)
		}
		// A value is a projection, and a key is that projection stretched to slope one.
		near(t, "value slope", values.Slope, 1-values.MSE, 2e-4)
		near(t, "key slope", keys.Slope, 1, 2e-4)
		near(t, "key error", keys.MSE, values.MSE/(1-values.MSE), 0.01*values.MSE)
	}
}

func TestFloatCodesLoseOnlyRounding(t *testing.T) {
	f16, _ := Measure(&kernel.Format{Code: kernel.F16, Bits: 16}, 64)
	_, bf16 := Measure(&kernel.Format{Code: kernel.BF16, Bits: 16}, 64)
	// Rounding to p bits of precision loses 0.18·4^-p of a spread-out signal.
	near(t, "f16 error", f16.MSE, 0.18/(1<<22), 0.01/(1<<22))
	near(t, "bf16 error", bf16.MSE, 0.18/(1<<16), 0.01/(1<<16))
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %g, want %g", what, got, want)
	}
}
