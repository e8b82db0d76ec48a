package check_test

import (
	"strings"
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/check"
	"github.com/kerf/kerf/internal/gen/kernels/sample"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/runtime/kernel"
)

func TestSamplerCatchesPlantedFaults(t *testing.T) {
	t.Parallel()
	lib, err := kernel.Open(generated.Files)
	if err != nil {
		t.Fatal(err)
	}
	for _, fault := range []struct {
		kernel   string
		from, to ir.Op
		detail   string
	}{
		{"sample_runs", ir.Xor, ir.Or, "drew token"},
		{"sample_runs", ir.FDiv, ir.FMul, "drew token"},
		{"sample_pick", ir.FLt, ir.FLe, "row"},
		{"sample_pick", ir.Log2, ir.Rint, "differs"},
		{"sample_pick", ir.Barrier, ir.Note, "shared"},
	} {
		_, kernels, err := sample.Build()
		if err != nil {
			t.Fatal(err)
		}
		irtest.Replace(kernels, fault.kernel, fault.from, fault.to)
		results, err := check.Sampler(sim.New(kernels, sim.Options{}), lib, check.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if r := results[0]; r.OK || !strings.Contains(r.Detail, fault.detail) {
			t.Errorf("%s with %s for %s: got %+v, want a failure with %q", fault.kernel, fault.to.Name, fault.from.Name, r, fault.detail)
		}
	}
}
