package bench

import (
	"math"
	"testing"
)

func TestPrefillTimesWholePrompts(t *testing.T) {
	a, device := simulated(t, "head_dim: 32, keys: tq4, values: tq4")
	results, err := a.Prefill(t.Context(), []Case{{1, 2}, {2, 80}})
	if err != nil {
		t.Fatal(err)
	}
	const layers, coldPages = 2, 2 * 4
	const flops = 2 * 2 * 2 * 32 * 80 * 80
	got := results[1]
	if got.Kernel != "prefill90_d32_tq4_tq4_p16" || got.Microseconds != 1000/layers || math.Abs(got.Teraflops*got.Microseconds*1e6/flops-1) > 1e-9 {
		t.Errorf("got %#v", got)
	}
	if least := layers * coldPages; device.encodedTiles < least {
		t.Errorf("%d pages are encoded by the graph, of %d", device.encodedTiles, least)
	}
	for _, c := range []Case{{4, 1}, {64, 1 << 20}} {
		if _, err := a.Prefill(t.Context(), []Case{c}); err == nil {
			t.Errorf("%s is accepted", c)
		}
	}
}
