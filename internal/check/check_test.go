package check

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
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

func specOf(t *testing.T, attention ...string) *spec.Spec {
	t.Helper()
	s, err := spec.Parse("test.yaml", []byte("version: 1\nattention:\n  - {"+strings.Join(attention, "}\n  - {")+"}\n"))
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
	if len(results) == 0 || options.Only == "" && len(results) != len(lib.Kernels) {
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

var allShipped = flag.Bool("shipped", false, "check every shipped entry")

func TestShippedKernels(t *testing.T) {
	t.Parallel()
	shipped, err := spec.Shipped()
	if err != nil {
		t.Fatal(err)
	}
	t.Run("decoders", func(t *testing.T) {
		t.Parallel()
		requirePasses(t, &spec.Spec{Decoders: shipped.Decoders}, sim.Options{}, Options{})
	})
	t.Run("schemes", func(t *testing.T) {
		t.Parallel()
		some, options := &spec.Spec{Schemes: shipped.Schemes}, Options{}
		if !*allShipped {
			// These take the rounding and one tile of each scheme.
			options.Only = "experts_single"
		}
		requirePasses(t, some, sim.Options{}, options)
	})
	t.Run("trains", func(t *testing.T) {
		t.Parallel()
		requirePasses(t, &spec.Spec{Trains: shipped.Trains}, sim.Options{}, Options{})
	})
	some := &spec.Spec{Formats: shipped.Formats}
	for i, a := range shipped.Attention {
		// Every pair of formats ships at head dim 64, where it is quickest to check.
		if *allShipped || a.HeadDim == 64 || i%5 == 0 {
			some.Attention = append(some.Attention, a)
		}
	}
	requireEachPasses(t, some)
}

func requireEachPasses(t *testing.T, s *spec.Spec) {
	for i, a := range s.Attention {
		t.Run(fmt.Sprintf("d%d_%s_%s_g%d", a.HeadDim, a.Keys.Name, a.Values.Name, a.Group), func(t *testing.T) {
			t.Parallel()
			one := &spec.Spec{Formats: s.Formats, Attention: slices.Clone(s.Attention[i : i+1])}
			requirePasses(t, one, sim.Options{Multiprocessors: 1 + i%3}, Options{Seed: uint64(i)})
		})
	}
}

var wholeSweep = flag.Bool("sweep", false, "check every entry of bench/sweep.yaml")

func TestSweep(t *testing.T) {
	t.Parallel()
	sweep, err := spec.Load("../../bench/sweep.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if *wholeSweep {
		requireEachPasses(t, sweep)
		requirePasses(t, &spec.Spec{Trains: sweep.Trains}, sim.Options{}, Options{})
	} else if _, lib := compileSpec(t, sweep); len(lib.Attention) < 44 {
		t.Errorf("the sweep has only %d entries", len(lib.Attention))
	}
}

func TestLongScenarios(t *testing.T) {
	t.Parallel()
	requirePasses(t, specOf(t, "head_dim: 32, group: 1, keys: tq2, values: tq2"), sim.Options{Multiprocessors: 40}, Options{Long: true})
}

func TestOlderChipsPrefillWithoutHoppersKernel(t *testing.T) {
	t.Parallel()
	unit, lib := compileSpec(t, specOf(t, "head_dim: 32, group: 1, keys: f16, values: f16"))
	results, err := Run(sim.New(unit.Kernels, sim.Options{Capability: 80}), lib, Options{Only: "prefill"})
	if err != nil || len(results) != 3 || !results[0].OK || results[0].Skipped || !results[1].Skipped || results[2].Kernel != "list_prefill" {
		t.Errorf("got %+v, %v", results, err)
	}
}

func TestPoolsPast4GiB(t *testing.T) {
	t.Parallel()
	requirePasses(t, specOf(t, "head_dim: 64, group: 4, keys: tq4, values: tq4"),
		sim.Options{MemoryBytes: 20 << 30}, Options{PoolBytes: 9 << 30})
}

// countingDevice lets loads overlap, as a GPU does, and counts them.
type countingDevice struct {
	kernel.Device
	// loading guards the simulator, whose own loads cannot overlap.
	loading sync.Mutex
	loads   int
}

func (d *countingDevice) LoadsConcurrently() {}

func (d *countingDevice) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	d.loading.Lock()
	defer d.loading.Unlock()
	d.loads++
	return d.Device.Load(k, image)
}

func TestEntriesShareADeviceAndItsKernels(t *testing.T) {
	t.Parallel()
	unit, lib := compileSpec(t, specOf(t,
		"head_dim: 32, group: 1, keys: int4, values: f16",
		"head_dim: 32, group: 2, keys: int4, values: f16",
		"head_dim: 32, group: 1, keys: f16, values: int4"))
	var progress strings.Builder
	dev := &countingDevice{Device: sim.New(unit.Kernels, sim.Options{Multiprocessors: 1})}
	results, err := Run(dev, lib, Options{Progress: &progress})
	if err != nil || len(results) != len(lib.Kernels) || slices.ContainsFunc(results, func(r Result) bool { return !r.OK }) {
		t.Errorf("got %+v, %v", results, err)
	}
	if dev.loads != len(lib.Kernels) {
		t.Errorf("%d loads of %d kernels", dev.loads, len(lib.Kernels))
	}
	if lines := progress.String(); strings.Count(lines, "attention") != 2 || strings.Contains(lines, "_g2_") {
		t.Errorf("the second entry has only the first's kernels, yet the checks were:\n%s", lines)
	}
}

// The f16 coefficients of tiny keys underflow, which must not end a basis early.
func TestPageBasisOfTinyKeys(t *testing.T) {
	t.Parallel()
	s, err := spec.Parse("spec.yaml", []byte(`version: 1
formats:
  page32: {transform: hadamard, basis: page, rank: 32, code: codebook, bits: 4, dims: 2}
attention:
  - {head_dim: 80, group: 2, keys: page32, values: tq4, page: {tokens: 48, align: 256}, softcap: 20}
`))
	if err != nil {
		t.Fatal(err)
	}
	requirePasses(t, s, sim.Options{}, Options{})
}
