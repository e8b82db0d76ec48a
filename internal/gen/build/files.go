package build

import (
	"context"
	"io/fs"
	"maps"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kerf/kerf/internal/gen/bind"
	"github.com/kerf/kerf/internal/gen/cuda"
	"github.com/kerf/kerf/internal/gen/ptx"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

// Options says where PTX may come from.
type Options struct {
	// Reuse is a kernel folder, or nil. A kernel whose PTX there is up to date needs no llc.
	Reuse fs.FS
}

// files maps the names in a kernel folder to their contents.
type files map[string][]byte

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// perKernel makes one file for each kernel, on all cores. It stops at the first failure.
func (u *Unit) perKernel(extension string, content func(*ir.Kernel) ([]byte, error)) (files, error) {
	contents := make([][]byte, len(u.Kernels))
	group, failed := errgroup.WithContext(context.Background())
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, k := range u.Kernels {
		group.Go(func() (err error) {
			if failed.Err() == nil {
				contents[i], err = content(k)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	all := files{}
	for i, k := range u.Kernels {
		all[k.Name+extension] = contents[i]
	}
	return all, nil
}

// sources returns the files of the folder dir that need only Go: all but the PTX.
func (u *Unit) sources(dir string) (files, error) {
	name, err := packageName(dir)
	if err != nil {
		return nil, err
	}
	all, err := u.perKernel(".cu", cuda.Print)
	if err != nil {
		return nil, err
	}
	if all[bind.File], err = bind.Print(name, u.ptxName("*"), u.Kernels); err != nil {
		return nil, err
	}
	if all[bind.HeaderFile], err = bind.Header(&u.Manifest, u.Kernels); err != nil {
		return nil, err
	}
	all[kernel.ManifestFile], err = u.manifestFile()
	return all, err
}

// Compiler returns an image of a kernel that a device can load. Its calls may overlap.
type Compiler func(*ir.Kernel) ([]byte, error)

// PTXCompiler takes each kernel's PTX from the first folder where it is up to
// date. It looks for llc only if some kernel is in none.
func PTXCompiler(folders ...fs.FS) Compiler {
	folders = slices.DeleteFunc(folders, func(folder fs.FS) bool { return folder == nil })
	findLLC := sync.OnceValues(ptx.FindLLC)
	return func(k *ir.Kernel) ([]byte, error) {
		module, err := ptx.Lower(k)
		if err != nil {
			return nil, err
		}
		for _, folder := range folders {
			if file, err := kernel.ReadPTX(folder, k.Name); err == nil && module.Produced(file) {
				return file, nil
			}
		}
		llc, err := findLLC()
		if err != nil {
			return nil, err
		}
		return llc.Compile(module)
	}
}
