package cuda

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"unsafe"

	"github.com/kerf/kerf/runtime/kernel"
)

const (
	// defaultSharedBytes is what a kernel may have without asking.
	defaultSharedBytes = 48 << 10
	errorLogBytes      = 8 << 10
	maxGridYZ          = math.MaxUint16
)

type function struct {
	device               *Device
	name                 string
	handle               uintptr
	threads, sharedBytes uintptr
	// The driver takes a pointer to each argument, and reads as many bytes as the
	// parameter has. Hosts are little-endian, so those are the low ones.
	values   []uint64
	pointers []*uint64
	// early is nil unless the kernel may start before earlier ones end.
	early *launchConfig
}

// Load compiles PTX text, or loads a cubin.
func (d *Device) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	if k.SharedBytes > d.info.SharedBytes {
		return nil, fmt.Errorf("it needs %d bytes of shared memory, and %s gives a block at most %d; use another format or GPU or, if it was tuned, tune it on this one",
			k.SharedBytes, d.info.Name, d.info.SharedBytes)
	}
	if k.Arch == kernel.AdaArch && !k.RunsOn(d.info) {
		return nil, fmt.Errorf("it is for %s and later, and %s has compute capability %s", k.Arch, d.info.Name, d.capability)
	}
	if !k.RunsOn(d.info) {
		return nil, fmt.Errorf("it is for %s alone, and %s has compute capability %s", k.Arch, d.info.Name, d.capability)
	}
	f := &function{
		device: d, name: k.Name, threads: uintptr(k.Threads), sharedBytes: uintptr(k.SharedBytes),
		values: make([]uint64, len(k.Params)),
	}
	for i := range f.values {
		f.pointers = append(f.pointers, &f.values[i])
	}
	if d.overlaps {
		if image = kernel.EnableHints(image); k.Overlaps && awaitsEarlier(image) {
			f.early = newLaunchConfig(k, d.stream)
		}
	}
	// The driver's argument buffer and the list of resources are this call's own.
	loader := &Device{cu: &driver{entries: d.cu.entries}, version: d.version, context: d.context, capturing: d.capturing, guest: d.guest}
	defer d.adopt(loader)
	err := loader.uncaptured(func() error {
		module, err := loader.loadModule(image)
		if err != nil {
			return err
		}
		cu, name := loader.cu, append([]byte(k.Name), 0)
		err = cu.query(cu.moduleFunction, uintptr(unsafe.Pointer(&f.handle)), module, uintptr(unsafe.Pointer(&name[0])))
		if err == nil && f.early != nil {
			err = cu.call(cu.functionAttribute, f.handle, functionCarveout, overlapCarveout(k))
		}
		if err != nil || k.SharedBytes <= defaultSharedBytes {
			return err
		}
		return cu.call(cu.functionAttribute, f.handle, functionMaxDynamicShared, f.sharedBytes)
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// LoadsConcurrently promises that calls of Load may overlap each other, and any call but Capture and Close.
func (d *Device) LoadsConcurrently() {}

func (d *Device) adopt(loader *Device) {
	d.owning.Lock()
	defer d.owning.Unlock()
	d.owned = append(d.owned, loader.owned...)
}

func (d *Device) loadModule(image []byte) (uintptr, error) {
	var module uintptr
	var pinner runtime.Pinner
	defer pinner.Unpin()
	terminated, log := slices.Concat(image, []byte{0}), make([]byte, errorLogBytes)
	pinner.Pin(&log[0])
	options := []uint32{jitErrorLog, jitErrorLogSize}
	values := []uintptr{uintptr(unsafe.Pointer(&log[0])), errorLogBytes}
	err := d.cu.query(d.cu.moduleLoad, uintptr(unsafe.Pointer(&module)), uintptr(unsafe.Pointer(&terminated[0])),
		uintptr(len(options)), uintptr(unsafe.Pointer(&options[0])), uintptr(unsafe.Pointer(&values[0])))
	switch {
	case err == nil:
		d.own(d.cu.moduleUnload, module)
	case hasCode(err, unsupportedPTXVersion):
		err = fmt.Errorf("the NVIDIA driver, for CUDA %s, is too old for this PTX; update it: %w", d.version, err)
	case beforeNUL(log) != "":
		err = fmt.Errorf("%w:\n%s", err, beforeNUL(log))
	}
	return module, err
}

func (f *function) Launch(grid kernel.Grid, args []uint64) error {
	switch {
	case len(args) != len(f.values):
		return fmt.Errorf("kernel %s takes %d arguments, not %d", f.name, len(f.values), len(args))
	case min(grid.X, grid.Y, grid.Z) < 0 || grid.X > math.MaxInt32 || max(grid.Y, grid.Z) > maxGridYZ:
		return fmt.Errorf("kernel %s: no GPU can launch the grid %v", f.name, grid)
	case grid.X == 0:
		return nil
	}
	d := f.device
	copy(f.values, args)
	err := d.bound(func() error {
		pointers := uintptr(unsafe.Pointer(unsafe.SliceData(f.pointers)))
		if f.early != nil && d.overlapsNow() {
			f.early.grid = [3]uint32{uint32(grid.X), uint32(max(grid.Y, 1)), uint32(max(grid.Z, 1))}
			return d.cu.call(d.cu.launchEx, uintptr(unsafe.Pointer(f.early)), f.handle, pointers, 0)
		}
		return d.cu.call(d.cu.launch, f.handle, uintptr(grid.X), uintptr(max(grid.Y, 1)), uintptr(max(grid.Z, 1)),
			f.threads, 1, 1, f.sharedBytes, d.stream, pointers, 0)
	})
	if err != nil {
		return fmt.Errorf("kernel %s: %w", f.name, err)
	}
	return nil
}
