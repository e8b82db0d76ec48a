package bench

import (
	"math"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/spec"
)

// The simulator refuses any read of memory that the benchmark left unfilled.
func TestMatmulsCountOneLayer(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s, err := spec.Parse("spec.yaml", []byte("version: 1\ndecoder: [{weights: bf16}]"))
	must(err)
	unit, err := build.Compile(s)
	must(err)
	lib, err := unit.Library()
	must(err)
	device := &countingDevice{Device: sim.New(unit.Kernels, sim.Options{MemoryBytes: 1 << 20, Multiprocessors: 2})}
	kernels, err := dense.Load(device, lib, &lib.Decoders[0], 3)
	must(err)
	matmuls, err := NewMatmuls(device, *tinyShape(), dense.Wide, 3)
	must(err)
	got, err := matmuls.Time(kernels, 3, 1)
	must(err)
	must(matmuls.Close())

	const weights, seconds = 64 * (128 + 64 + 128 + 64), 1e-3 / 16
	want := MatmulResult{Rows: 3, Layers: 16, Microseconds: seconds * 1e6, GBPerSecond: 2 * weights / seconds / 1e9, TFLOPsPerSecond: 6 * weights / seconds / 1e12}
	near := func(x, y float64) bool { return math.Abs(x/y-1) < 1e-9 }
	if got.Rows != want.Rows || got.Layers != want.Layers || !near(got.Microseconds, want.Microseconds) ||
		!near(got.GBPerSecond, want.GBPerSecond) || !near(got.TFLOPsPerSecond, want.TFLOPsPerSecond) {
		t.Errorf("got %#v, want %#v", got, want)
	}
	if info := device.Info(); info.FreeBytes != info.TotalBytes {
		t.Errorf("%d bytes were not freed", info.TotalBytes-info.FreeBytes)
	}
}
