package check_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/check"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/runtime/kernel"
)

// checkDense checks the dense kernels in the simulator, after plant has seen each instruction.
func checkDense(t *testing.T, plant func(kernel string, in *ir.Instr)) []check.Result {
	t.Helper()
	decoder, kernels, err := dense.Build("bf16", 16, dense.DefaultTiles(dense.Plain(16)))
	if err != nil {
		t.Fatal(err)
	}
	for _, k := range kernels {
		k.Body.Walk(func(in *ir.Instr) { plant(k.Name, in) })
	}
	unit, err := build.NewUnit(kernel.Manifest{Decoders: []kernel.Decoder{decoder}}, kernels)
	if err != nil {
		t.Fatal(err)
	}
	lib, err := unit.Library()
	if err != nil {
		t.Fatal(err)
	}
	dev := sim.New(kernels, sim.Options{})
	results, err := check.Dense(dev, lib, &decoder)
	if err != nil {
		t.Fatal(err)
	}
	if len(results) != len(kernels) {
		t.Errorf("%d results for %d kernels", len(results), len(kernels))
	}
	if info := dev.Info(); info.FreeBytes != info.TotalBytes {
		t.Errorf("%d bytes were not freed", info.TotalBytes-info.FreeBytes)
	}
	return results
}

func TestDenseCatchesPlantedFaults(t *testing.T) {
	t.Parallel()
	faults := map[string]struct {
		from, to ir.Op
		detail   string
	}{
		"embed":         {ir.ILt, ir.ILe, ""},
		"look_up_share": {ir.ILt, ir.ILe, ""},
		"final_norm":    {ir.Rsqrt, ir.Rcp, "differs"},
		"stream4x":      {ir.WarpBarrier, ir.Note, "race"},
		"stream8x":      {ir.PackBF16, ir.PackF16, "differs"},
		"stream16x":     {ir.Rsqrt, ir.Rcp, "differs"},
		"staged32x":     {ir.Barrier, ir.Note, "shared memory"},
		"staged64x":     {ir.WaitAsync, ir.Note, "cp.async"},
		"staged128x":    {ir.FAdd, ir.FSub, "differs"},
		"warpgroup128x": {ir.ProxyFence, ir.Note, ""},
	}
	partOf := func(kernel string) string {
		for part := range faults {
			if strings.Contains(kernel, part) {
				return part
			}
		}
		return ""
	}
	results := checkDense(t, func(kernel string, in *ir.Instr) {
		if fault := faults[partOf(kernel)]; in.Op == fault.from {
			in.Op = fault.to
		}
	})
	for part := range faults {
		if !slices.ContainsFunc(results, func(r check.Result) bool { return partOf(r.Kernel) == part }) {
			t.Errorf("no kernel is a %s", part)
		}
	}
	for _, result := range results {
		if fault, planted := faults[partOf(result.Kernel)]; planted && (result.OK || !strings.Contains(result.Detail, fault.detail)) {
			t.Errorf("%s with %s for %s: got %+v, want a failure with %q", result.Kernel, fault.to.Name, fault.from.Name, result, fault.detail)
		}
	}
}
