// Package kerftest tests the kernels of your own specs, and simulates a GPU to launch them on.
// It needs no GPU and no llc. It links the whole compiler, so keep it out of programs that ship.
package kerftest

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/check"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/runtime/kernel"
)

// Source names the files that `kerfc build` is given.
type Source struct {
	Specs []string
	// Tuning is the file of --tuning, if any.
	Tuning string
}

// Golden fails the test unless the folder dir holds just what `kerfc build` would write there.
func (s Source) Golden(t testing.TB, dir string) {
	t.Helper()
	drift, err := build.Drift(s.mustCompile(t), dir)
	if err != nil {
		t.Fatalf("%v; run `go generate`", err)
	}
	if len(drift) > 0 {
		t.Errorf("%s differs from what kerfc builds; run `go generate`\n%s", dir, strings.Join(drift, "\n"))
	}
}

// Reference runs each kernel in the simulator against a float64 reference, as `kerfc check` does.
func (s Source) Reference(t testing.TB) {
	t.Helper()
	unit := s.mustCompile(t)
	lib, err := unit.Library()
	if err != nil {
		t.Fatal(err)
	}
	dev := sim.New(unit.Kernels, sim.Options{MemoryBytes: simulatedBytes})
	defer dev.Close()
	checkAll(t, dev, lib)
}

// ReferenceOn is Reference for a kernel folder, such as the bindings' Files, on any device.
// It logs and skips the kernels that are for another chip.
func ReferenceOn(t testing.TB, dev kernel.Device, folder fs.FS) {
	t.Helper()
	lib, err := kernel.Open(folder)
	if err != nil {
		t.Fatal(err)
	}
	checkAll(t, dev, lib)
}

func checkAll(t testing.TB, dev kernel.Device, lib *kernel.Library) {
	t.Helper()
	results, err := check.Run(dev, lib, check.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range results {
		switch {
		case r.Skipped:
			t.Logf("%s is skipped: %s", r.Kernel, r.Detail)
		case r.OK:
			t.Logf("%s has a relative error of %.2e", r.Kernel, r.Error)
		default:
			t.Errorf("%s has a relative error of %.2e: %s", r.Kernel, r.Error, r.Detail)
		}
	}
}

func (s Source) mustCompile(t testing.TB) *build.Unit {
	t.Helper()
	unit, err := s.compile()
	if err != nil {
		t.Fatal(err)
	}
	return unit
}

func (s Source) compile() (*build.Unit, error) {
	if len(s.Specs) == 0 {
		return nil, errors.New("kerftest.Source has no Specs")
	}
	return build.CompileFiles(s.Specs, s.Tuning, io.Discard)
}
