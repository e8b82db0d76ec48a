// Package nvcc builds the CUDA C++ output, so that it can face the same checks as the PTX.
package nvcc

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/cuda"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

// Library returns the unit as a library of the cubins that Compiler makes.
func Library(u *build.Unit, arch string) (*kernel.Library, error) {
	compiler, err := Compiler(arch)
	if err != nil {
		return nil, err
	}
	return u.CompiledLibrary(compiler)
}

// Compiler makes cubins for an architecture such as "sm_90", which kernels that need sm_90a ignore.
// It runs the nvcc that KERF_NVCC names, or else the one on the PATH.
func Compiler(arch string) (build.Compiler, error) {
	nvcc, err := exec.LookPath(cmp.Or(os.Getenv("KERF_NVCC"), "nvcc"))
	if err != nil {
		return nil, fmt.Errorf("%w; install the CUDA toolkit (`micromamba install -c conda-forge cuda-nvcc`) "+
			"and put its nvcc on the PATH or in KERF_NVCC", err)
	}
	return func(k *ir.Kernel) ([]byte, error) {
		dir, err := os.MkdirTemp("", "kerfc-")
		if err != nil {
			return nil, err
		}
		defer func() { _ = os.RemoveAll(dir) }()
		return compile(nvcc, arch, filepath.Join(dir, k.Name), k)
	}, nil
}

// compile keeps its files at stem + ".cu" and stem + ".cubin".
func compile(nvcc, arch, stem string, k *ir.Kernel) ([]byte, error) {
	source, err := cuda.Print(k)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(stem+".cu", source, 0o600); err != nil {
		return nil, err
	}
	target := "-arch=" + arch
	if k.NeedsHopper() {
		target = "-gencode=arch=compute_90a,code=" + kernel.HopperArch
	}
	if output, err := exec.Command(nvcc, "-cubin", target, "-o", stem+".cubin", stem+".cu").CombinedOutput(); err != nil {
		first, _, _ := bytes.Cut(output, []byte("\n"))
		return nil, fmt.Errorf("kernel %s: %s failed (%w): %s", k.Name, nvcc, err, first)
	}
	return os.ReadFile(stem + ".cubin")
}
