package build

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/kerf/kerf/internal/gen/cuda"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

// CubinLibrary returns the unit as a library whose images nvcc builds from the
// CUDA C++, for an architecture such as "sm_90". It runs the nvcc that
// KERF_NVCC names, or else the one on the PATH.
func (u *Unit) CubinLibrary(arch string) (*kernel.Library, error) {
	nvcc, err := exec.LookPath(cmp.Or(os.Getenv("KERF_NVCC"), "nvcc"))
	if err != nil {
		return nil, fmt.Errorf("%w; install the CUDA toolkit (or `micromamba install -c conda-forge cuda-nvcc`) "+
			"and put its nvcc on the PATH or in KERF_NVCC", err)
	}
	dir, err := os.MkdirTemp("", "kerfc-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	// A library finds every image under this extension, and a device tells the kinds apart by content.
	images, err := u.perKernel(".ptx", func(k *ir.Kernel) ([]byte, error) { return cubin(k, nvcc, arch, dir) })
	if err != nil {
		return nil, err
	}
	return u.library(images)
}

func cubin(k *ir.Kernel, nvcc, arch, dir string) ([]byte, error) {
	text, err := cuda.Print(k)
	if err != nil {
		return nil, err
	}
	source, image := filepath.Join(dir, k.Name+".cu"), filepath.Join(dir, k.Name+".cubin")
	if err := os.WriteFile(source, text, 0o600); err != nil {
		return nil, err
	}
	if complaint, err := exec.Command(nvcc, "-arch="+arch, "-cubin", "-o", image, source).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("kernel %s: nvcc failed (%w): %s", k.Name, err, bytes.TrimSpace(complaint))
	}
	return os.ReadFile(image)
}
