// Package build runs the compiler from a spec to a kernel folder.
package build

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/kerf/kerf/internal/gen/bind"
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

// Unit is a compiled spec. Manifest.Kernels and Kernels are in the same order.
type Unit struct {
	Manifest kernel.Manifest
	Kernels  []*ir.Kernel
	// Plan is what Compile built the kernels from.
	Plan *plan.Plan
	// Compact gzips the PTX and the longest CUDA files, as for the shipped kernels, to keep the binary and the folder small.
	Compact bool
}

// A kernel's name is also a file name, and a symbol in C++ and PTX.
var kernelName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)

// NewUnit adds the version and the kernels to a manifest. Kernels of one name
// must be equal, and are kept once.
func NewUnit(m kernel.Manifest, kernels []*ir.Kernel) (*Unit, error) {
	u := &Unit{Manifest: m}
	u.Manifest.Version, u.Manifest.Kernels = kernel.ManifestVersion, nil
	byFile := map[string]*ir.Kernel{}
	for _, k := range kernels {
		file := strings.ToLower(k.Name)
		switch first := byFile[file]; {
		case !kernelName.MatchString(k.Name):
			return nil, fmt.Errorf("%q cannot be the name of a kernel", k.Name)
		case first == nil:
			byFile[file] = k
			u.add(k)
		case first.Name != k.Name:
			return nil, fmt.Errorf("kernels %s and %s would share a file where case is ignored; rename a format", first.Name, k.Name)
		case !reflect.DeepEqual(first, k):
			return nil, fmt.Errorf("two different kernels are named %s", k.Name)
		}
	}
	if _, err := bind.Families(u.Kernels); err != nil {
		return nil, err
	}
	return u, nil
}

func (u *Unit) add(k *ir.Kernel) {
	u.Kernels, u.Manifest.Kernels = append(u.Kernels, k), append(u.Manifest.Kernels, describe(k))
}

func describe(k *ir.Kernel) kernel.Kernel {
	entry := kernel.Kernel{
		Name:        k.Name,
		Family:      k.Family,
		Params:      bind.Params(k),
		Threads:     k.Threads,
		SharedBytes: k.SharedBytes,
		Overlaps:    k.Overlaps(),
		Constants:   k.Constants,
	}
	if k.NeedsAda() {
		entry.Arch = kernel.AdaArch
	}
	if k.NeedsHopper() {
		entry.Arch = kernel.HopperArch
	}
	return entry
}
