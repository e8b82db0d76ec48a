package dense_test

import (
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/gen/kernels/dense"
)

// What the kernels compute is tested by check.Dense.

func TestDefaultKernelsFitEveryGPU(t *testing.T) {
	const sharedLimit = 99 << 10 // of compute capabilities 8.6 and 8.9
	for _, bits := range []int{16, 8, 4} {
		decoder, kernels, err := dense.Build("weights", bits, dense.DefaultTiles(bits))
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
	for _, tile := range dense.DefaultTiles(8) {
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

func TestImpossibleTileIsNamed(t *testing.T) {
	tiles := []dense.Tile{{Method: dense.Stream, Rows: 64, Outputs: 32, Warps: 8, Stages: 2}}
	if _, _, err := dense.Build("int4", 4, tiles); err == nil || !strings.Contains(err.Error(), "stream64x32_w8_s2 for int4") {
		t.Errorf("got %v, want an error that names the tile", err)
	}
}
