package check_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/check"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/kernels/experts"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/runtime/kernel"
)

// checkExperts checks the kernels with a part of a name in the simulator, after plant has seen their instructions.
func checkExperts(t *testing.T, bits int, only string, plant func(*ir.Instr)) []check.Result {
	t.Helper()
	decoders := []kernel.Decoder{{Weights: "some", Bits: bits}}
	names, kernels, err := experts.Build(decoders)
	if err != nil {
		t.Fatal(err)
	}
	for _, k := range kernels {
		if strings.Contains(k.Name, only) {
			k.Body.Walk(plant)
		}
	}
	unit, err := build.NewUnit(kernel.Manifest{Experts: names}, kernels)
	if err != nil {
		t.Fatal(err)
	}
	lib, err := unit.Library()
	if err != nil {
		t.Fatal(err)
	}
	lib.Decoders = decoders
	results, err := check.Experts(sim.New(kernels, sim.Options{}), lib, check.Options{Only: only})
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(results, func(r check.Result) bool { return !strings.Contains(r.Kernel, only) })
}

func TestExpertsCatchPlantedFaults(t *testing.T) {
	t.Parallel()
	for _, fault := range []struct {
		kernel   string
		from, to ir.Op
		detail   string
	}{
		{"experts_single_b16_staged", ir.FLe, ir.FLt, ""},
		{"experts_matmul_b16_piped", ir.ProxyFence, ir.Note, "ProxyFence"},
		{"experts_sort", ir.Barrier, ir.Note, "shared memory"},
	} {
		results := checkExperts(t, 16, fault.kernel, func(in *ir.Instr) {
			if in.Op == fault.from {
				in.Op = fault.to
			}
		})
		if len(results) != 1 || results[0].OK || !strings.Contains(results[0].Detail, fault.detail) {
			t.Errorf("%s with %s for %s: got %+v, want a failure with %q", fault.kernel, fault.to.Name, fault.from.Name, results, fault.detail)
		}
	}
}

func TestThePipedSumsNeedBothTheirWaits(t *testing.T) {
	t.Parallel()
	// The other three waits are for stages of the ring.
	for dropped, detail := range map[int]string{2: "starts its next phase", 4: "no barrier or signal after the write"} {
		seen := 0
		results := checkExperts(t, 16, "experts_matmul_b16_piped", func(in *ir.Instr) {
			if in.Op == ir.AwaitSignal {
				if seen++; seen == dropped {
					*in = ir.Instr{Op: ir.Note}
				}
			}
		})
		if seen != 5 || len(results) != 1 || !strings.Contains(results[0].Detail, detail) {
			t.Errorf("without wait %d of %d: got %+v, want a failure with %q", dropped, seen, results, detail)
		}
	}
}
