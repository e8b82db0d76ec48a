package dense_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/runtime/kernel"
)

// What the kernels compute is tested by check.Dense.

func TestDefaultKernelsFitEveryGPU(t *testing.T) {
	const sharedLimit = 99 << 10 // of compute capabilities 8.6 and 8.9
	for _, bits := range []int{16, 8, 4} {
		decoder, kernels, err := dense.Build("weights", bits, dense.DefaultTiles(dense.Plain(bits)))
		if err != nil {
			t.Fatal(err)
		}
		if len(decoder.Kernels) != len(kernels) {
			t.Errorf("%d roles for %d kernels", len(decoder.Kernels), len(kernels))
		}
		for _, k := range kernels {
			if k.SharedBytes > sharedLimit && !strings.Contains(k.Name, string(dense.Warpgroup)) {
				t.Errorf("%s takes %d bytes of shared memory", k.Name, k.SharedBytes)
			}
		}
	}
}

func TestCandidatesFitTheirGPU(t *testing.T) {
	const sharedBytes = 163 << 10
	for _, tile := range dense.DefaultTiles(dense.Plain(8)) {
		candidates := dense.Candidates(tile, 8, sharedBytes)
		if len(candidates) < 2 {
			t.Errorf("%s has the candidates %v", tile, candidates)
		}
		_, kernels, err := dense.Build("weights", 8, candidates)
		if err != nil {
			t.Fatal(err)
		}
		for _, k := range kernels {
			if k.SharedBytes > sharedBytes {
				t.Errorf("%s takes %d bytes of shared memory", k.Name, k.SharedBytes)
			}
		}
	}
}

func TestFallbacksLeaveASmallGPUEveryRowCount(t *testing.T) {
	deep := func(rows int) dense.Tile {
		return dense.Tile{Method: dense.Staged, Rows: rows, Outputs: 256, Warps: 4, Stages: 4}
	}
	for _, c := range []struct {
		weights dense.Weights
		tile    dense.Tile
		want    string
	}{
		{dense.Plain(16), deep(64), "[staged64x128_w4_s4]"},
		{dense.Plain(16), deep(16), "[stream16x32_w6_s2 staged32x128_w4_s4]"},
		{dense.Scaled(kernel.W8A8Int8), deep(32), "[staged64x128_w4_s4]"},
		{dense.Plain(4), deep(16), "[]"},
	} {
		if got := fmt.Sprint(dense.WithFallbacks([]dense.Tile{c.tile}, c.weights)[1:]); got != c.want {
			t.Errorf("%s for %s has the fallbacks %s, want %s", c.tile, c.weights, got, c.want)
		}
	}
}

func TestImpossibleTileIsNamed(t *testing.T) {
	tiles := []dense.Tile{{Method: dense.Stream, Rows: 64, Outputs: 32, Warps: 8, Stages: 2}}
	if _, _, err := dense.Build("int4", 4, tiles); err == nil || !strings.Contains(err.Error(), "stream64x32_w8_s2 for int4") {
		t.Errorf("got %v, want an error that names the tile", err)
	}
}
