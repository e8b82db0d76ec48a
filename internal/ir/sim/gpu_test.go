package sim

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/nvcc"
	"github.com/kerf/kerf/internal/gen/ptx"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/runtime/kernel"
)

func gpuUnit(t *testing.T) *build.Unit {
	kernels := []*ir.Kernel{chainKernel()}
	for _, g := range gemms() {
		kernels = append(kernels, g.Kernel(t))
	}
	return must(build.NewUnit(kernel.Manifest{}, kernels))
}

// TestGPUAgrees holds the simulator to the hardware. Each half needs its compiler too.
func TestGPUAgrees(t *testing.T) {
	d, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrNoGPU) {
		t.Skip(err)
	}
	must(0, err)
	defer d.Close()
	unit := gpuUnit(t)
	t.Run("ptx", func(t *testing.T) {
		if _, err := ptx.FindLLC(); err != nil {
			t.Skip(err)
		}
		compareWithGPU(t, d, must(unit.PTXLibrary(build.Options{})))
	})
	t.Run("cuda", func(t *testing.T) {
		if _, err := exec.LookPath("nvcc"); err != nil {
			t.Skip(err)
		}
		compareWithGPU(t, d, must(nvcc.Library(unit, fmt.Sprint("sm_", d.Info().Capability))))
	})
}

func compareWithGPU(t *testing.T, d kernel.Device, lib *kernel.Library) {
	load := func(name string) kernel.Function { return must(lib.Load(d, name, lib.Kernel(name).Params)) }
	if !slices.Equal(runChain(d, load("probe")), simulateChain()) {
		t.Error("a chain of overlapping launches differs")
	}
	for _, g := range gemms() {
		if !lib.Kernel(g.Name()).RunsOn(d.Info()) {
			t.Skip("the products need", kernel.HopperArch)
		}
		stages, _ := gemmData(g)
		if got, err := runGemm(d, load(g.Name()), g, stages); err != nil || !slices.Equal(got, must(simulateGemm(g.Kernel(t), g, stages))) {
			t.Errorf("%s differs: %v", g.Name(), err)
		}
	}
}
