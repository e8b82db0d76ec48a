package check_test

import (
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/check"
	"github.com/kerf/kerf/internal/gen/kernels/paged"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/runtime/kernel"
)

func TestPagedFailsJustThePlantedFault(t *testing.T) {
	t.Parallel()
	lib, err := kernel.Open(generated.Files)
	if err != nil {
		t.Fatal(err)
	}
	for _, fault := range []struct {
		kernel   string
		from, to ir.Op
	}{
		{},
		{"list_decode", ir.ILe, ir.ILt},
		{"list_decode", ir.URem, ir.UDiv},
		{"list_prefill", ir.ILe, ir.ILt},
		{"list_prefill", ir.IMax, ir.IMin},
		{"copy_pages", ir.BlockY, ir.BlockZ},
		{"widen_heads", ir.URem, ir.UDiv},
	} {
		names, kernels, err := paged.Build()
		if err != nil {
			t.Fatal(err)
		}
		irtest.Replace(kernels, fault.kernel, fault.from, fault.to)
		results, err := check.Paged(sim.New(kernels, sim.Options{}), lib, check.Options{})
		if err != nil || len(results) != len(names) {
			t.Errorf("%d results for %d kernels, and %v", len(results), len(names), err)
		}
		for _, r := range results {
			if r.OK == (r.Kernel == fault.kernel) {
				t.Errorf("with a fault in %q: got %+v", fault.kernel, r)
			}
		}
	}
}
