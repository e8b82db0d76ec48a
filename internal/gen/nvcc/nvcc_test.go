//go:build unix

package nvcc

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/cuda"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

func smallUnit(t *testing.T) *build.Unit {
	t.Helper()
	s, err := spec.Parse("s.yaml", []byte("version: 1\nattention: [{head_dim: 32, group: 1, keys: f16, values: f16}]"))
	if err != nil {
		t.Fatal(err)
	}
	u, err := build.Compile(s)
	if err != nil {
		t.Fatal(err)
	}
	return u
}

func useScript(t *testing.T, script string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "nvcc")
	if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("KERF_NVCC", path)
}

// recorder is a device that keeps the last image that it was given.
type recorder struct {
	kernel.Device
	image string
}

func (r *recorder) Load(_ *kernel.Kernel, image []byte) (kernel.Function, error) {
	r.image = string(image)
	return nil, nil
}

func TestEachKernelGetsItsOwnCubin(t *testing.T) {
	useScript(t, `{ echo "$1 $2"; cat "$5"; } > "$4"`)
	u := smallUnit(t)
	lib, err := Library(u, "sm_90")
	if err != nil {
		t.Fatal(err)
	}
	for i, k := range u.Kernels {
		source, err := cuda.Print(k)
		if err != nil {
			t.Fatal(err)
		}
		dev := &recorder{}
		if _, err := lib.Load(dev, k.Name, lib.Kernels[i].Params); err != nil {
			t.Fatal(err)
		}
		target := "-arch=sm_90"
		if k.NeedsHopper() {
			target = "-gencode=arch=compute_90a,code=sm_90a"
		}
		if dev.image != "-cubin "+target+"\n"+string(source) {
			t.Errorf("%s loads %.80q", k.Name, dev.image)
		}
	}
}

func TestFailuresNameTheCause(t *testing.T) {
	u := smallUnit(t)
	useScript(t, "echo 'no host compiler' >&2; exit 1")
	if _, err := Library(u, "sm_90"); err == nil || !strings.HasSuffix(err.Error(), "no host compiler") {
		t.Errorf("a failing nvcc gives %v", err)
	}
	t.Setenv("KERF_NVCC", filepath.Join(t.TempDir(), "absent"))
	if _, err := Library(u, "sm_90"); err == nil || !strings.Contains(err.Error(), "install the CUDA toolkit") {
		t.Errorf("a missing nvcc gives %v", err)
	}
}

func TestToolchainBuildsCubins(t *testing.T) {
	if _, err := exec.LookPath("nvcc"); err != nil {
		t.Skip(err)
	}
	whole := smallUnit(t)
	u, err := build.NewUnit(kernel.Manifest{}, whole.Kernels[:1])
	if err != nil {
		t.Fatal(err)
	}
	lib, err := Library(u, "sm_90")
	if err != nil {
		t.Fatal(err)
	}
	dev, k := &recorder{}, lib.Kernels[0]
	if _, err := lib.Load(dev, k.Name, k.Params); err != nil || !strings.HasPrefix(dev.image, "\x7fELF") {
		t.Errorf("the image is %.20q (%v), not a cubin", dev.image, err)
	}
}
