package check

import (
	"fmt"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

func compileSpec(t *testing.T, s *spec.Spec) (*build.Unit, *kernel.Library) {
	t.Helper()
	unit, err := build.Compile(s)
	if err != nil {
		t.Fatal(err)
	}
	lib, err := unit.Library()
	if err != nil {
		t.Fatal(err)
	}
	return unit, lib
}

const extraFormats = `
formats:
  vq3h: {transform: hadamard, code: codebook, bits: 3.5, dims: 2}
  vq2h: {transform: hadamard, code: codebook, bits: 2.5, dims: 2, seed: 7}
  plain4: {code: codebook, bits: 4}
  turned: {transform: hadamard, code: bf16}
`

func specOf(t *testing.T, attention string) *spec.Spec {
	t.Helper()
	s, err := spec.Parse("test.yaml", []byte("version: 1"+extraFormats+"attention:\n  - {"+attention+"}\n"))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// requirePasses checks every kernel of a spec in the simulator.
func requirePasses(t *testing.T, s *spec.Spec, device sim.Options, options Options) {
	t.Helper()
	unit, lib := compileSpec(t, s)
	dev := sim.New(unit.Kernels, device)
	results, err := Run(dev, lib, options)
	if err != nil {
		t.Fatal(err)
	}
	if len(results) != len(lib.Kernels) {
		t.Errorf("%d results for %d kernels", len(results), len(lib.Kernels))
	}
	for _, r := range results {
		t.Logf("%-40s %.2e", r.Kernel, r.Error)
		if !r.OK {
			t.Errorf("%s: %s", r.Kernel, r.Detail)
		}
	}
	// What stays is the kernels' own tables.
	if info := dev.Info(); info.TotalBytes-info.FreeBytes > 32<<10 {
		t.Errorf("%d bytes are still allocated", info.TotalBytes-info.FreeBytes)
	}
}

func TestShippedKernels(t *testing.T) {
	shipped, err := spec.Shipped()
	if err != nil {
		t.Fatal(err)
	}
	t.Run("decoders", func(t *testing.T) {
		t.Parallel()
		requirePasses(t, &spec.Spec{Decoders: shipped.Decoders}, sim.Options{}, Options{})
	})
	for i, a := range shipped.Attention {
		t.Run(fmt.Sprintf("d%d_%s_%s_g%d", a.HeadDim, a.Keys.Name, a.Values.Name, a.Group), func(t *testing.T) {
			t.Parallel()
			one := &spec.Spec{Formats: shipped.Formats, Attention: slices.Clone(shipped.Attention[i : i+1])}
			requirePasses(t, one, sim.Options{Multiprocessors: 1 + i%3}, Options{Seed: uint64(i)})
		})
	}
}

func TestUnshippedAttention(t *testing.T) {
	for name, attention := range map[string]string{
		"narrow":       "head_dim: 32, group: 1, keys: vq3, values: tq3, page: {tokens: 48, align: 128}",
		"odd factor":   "head_dim: 96, group: 6, keys: vq4, values: vq2, page: {align: pow2}",
		"wide":         "head_dim: 256, group: 2, keys: tq4, values: tq2",
		"float keys":   "head_dim: 64, group: 2, keys: f16, values: vq4, page: {tokens: 32}",
		"float values": "head_dim: 32, group: 8, keys: plain4, values: bf16, page: {align: pow2}",
		"half bits":    "head_dim: 96, group: 2, keys: vq3h, values: vq2h, page: {align: 128}",
		"rotated bf16": "head_dim: 160, group: 2, keys: turned, values: f16, page: {tokens: 32}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			requirePasses(t, specOf(t, attention), sim.Options{Multiprocessors: 2}, Options{})
		})
	}
}

func TestLongScenarios(t *testing.T) {
	t.Parallel()
	requirePasses(t, specOf(t, "head_dim: 32, group: 1, keys: tq2, values: tq2"), sim.Options{Multiprocessors: 40}, Options{Long: true})
}

func TestPoolsPast4GiB(t *testing.T) {
	t.Parallel()
	requirePasses(t, specOf(t, "head_dim: 64, group: 4, keys: tq4, values: tq4"),
		sim.Options{MemoryBytes: 20 << 30}, Options{PoolBytes: 9 << 30})
}
