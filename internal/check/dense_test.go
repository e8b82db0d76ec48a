package check_test

import (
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
	decoder, kernels, err := dense.Build("bf16")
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

func TestDenseKernels(t *testing.T) {
	for _, result := range checkDense(t, func(string, *ir.Instr) {}) {
		t.Logf("%s: %.3g", result.Kernel, result.Error)
		if !result.OK {
			t.Errorf("%s: %s", result.Kernel, result.Detail)
		}
	}
}

func TestDenseCatchesPlantedFaults(t *testing.T) {
	faults := map[string]struct {
		from, to ir.Op
		detail   string
	}{
		"embed_bf16":          {ir.ILt, ir.ILe, "wrote outside"},
		"norm_bf16":           {ir.Rsqrt, ir.Rcp, "differs"},
		"matmul8_add_bf16":    {ir.ILt, ir.ILe, ""},
		"matmul16_gate_bf16":  {ir.PackBF16, ir.PackF16, "differs"},
		"matmul32_gate_bf16":  {ir.Barrier, ir.Note, "race"},
		"matmul128_add_bf16":  {ir.FAdd, ir.FSub, "differs"},
		"matmul64_store_bf16": {ir.WaitAsync, ir.Note, ""},
	}
	results := checkDense(t, func(kernel string, in *ir.Instr) {
		if fault := faults[kernel]; in.Op == fault.from {
			in.Op = fault.to
		}
	})
	for _, result := range results {
		if fault, planted := faults[result.Kernel]; planted && (result.OK || !strings.Contains(result.Detail, fault.detail)) {
			t.Errorf("%s with %s for %s: got %+v, want a failure with %q", result.Kernel, fault.to.Name, fault.from.Name, result, fault.detail)
		}
	}
}
