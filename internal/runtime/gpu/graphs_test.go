package gpu

import (
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
)

func TestPaddingIsSmallAndShapesAreFew(t *testing.T) {
	b := &Backend{limits: batch.Limits{Rows: 2048, Sequences: 256}}
	rows, samples := map[int]bool{}, map[int]bool{}
	for n := 1; n <= b.limits.Rows; n++ {
		exact := stepSize{rows: n, samples: n % (b.limits.Sequences + 1)}
		padded := b.pad(exact, true)
		if waste := padded.rows - n; waste < 0 || waste >= max(32, n/8+1) || padded.samples < exact.samples {
			t.Fatalf("%+v is padded to %+v", exact, padded)
		}
		rows[padded.rows], samples[padded.samples] = true, true
	}
	if len(rows) != 37 || len(samples) != 5 {
		t.Errorf("there are %d sizes of rows and %d of samples", len(rows), len(samples))
	}
}
