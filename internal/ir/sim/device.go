// Package sim runs lane IR on the CPU, warp by warp, behind the interface of a
// GPU. It refuses what a GPU would let pass with an undefined result: stray,
// misaligned and uninitialised accesses, races on shared memory,
// collectives or barriers that some threads miss, deadlocks, and accesses that
// come before a product or an earlier kernel has ended.
package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

// Options sizes the simulated device. Zero fields get small defaults.
type Options struct {
	Multiprocessors int
	// Capability is 90 unless set. Kernels for sm_90a load on no other.
	Capability int
	// MemoryBytes bounds the allocations. Only the parts in use take host memory.
	MemoryBytes int64
	// InTurn starts no kernel early, so that each may read all that earlier ones wrote.
	InTurn bool
}

// The limits of an H100.
const (
	maxSharedBytes = 227 << 10
	maxGridX       = 1<<31 - 1
	maxGridYZ      = 1<<16 - 1
)

var (
	errClosed    = errors.New("sim: the device is closed")
	errCapturing = errors.New("sim: only launches are allowed during a capture")
)

// Device is a simulated GPU. Work runs at once, so a launch returns its own *Fault.
type Device struct {
	options   Options
	kernels   map[string]*ir.Kernel
	memory    memory
	shared    sharedMemory
	recording *graph
	closed    bool
}

var _ kernel.Device = (*Device)(nil)

// New returns a device that can load the given kernels, which it never changes.
func New(kernels []*ir.Kernel, options Options) *Device {
	options.Multiprocessors = cmp.Or(options.Multiprocessors, 4)
	options.Capability = cmp.Or(options.Capability, 90)
	options.MemoryBytes = cmp.Or(options.MemoryBytes, 1<<30)
	d := &Device{options: options, kernels: map[string]*ir.Kernel{}}
	for _, k := range slices.Backward(kernels) {
		d.kernels[k.Name] = k
	}
	return d
}

// Info describes the device.
func (d *Device) Info() kernel.DeviceInfo {
	return kernel.DeviceInfo{
		Name:            "simulator",
		Multiprocessors: d.options.Multiprocessors,
		Capability:      d.options.Capability,
		SharedBytes:     maxSharedBytes,
		FreeBytes:       d.options.MemoryBytes - d.memory.used,
		TotalBytes:      d.options.MemoryBytes,
	}
}

func (d *Device) idle() error {
	switch {
	case d.closed:
		return errClosed
	case d.recording != nil:
		return errCapturing
	}
	return nil
}

// Alloc returns uninitialised memory that is aligned to 256 bytes and no more.
func (d *Device) Alloc(bytes int64) (kernel.Ptr, error) {
	if err := d.idle(); err != nil {
		return 0, err
	}
	if bytes <= 0 {
		return 0, fmt.Errorf("sim: cannot allocate %d bytes", bytes)
	}
	if free := min(d.Info().FreeBytes, maxAllocation); bytes > free {
		return 0, fmt.Errorf("sim: out of memory: %d bytes wanted, %d free", bytes, free)
	}
	return kernel.Ptr(d.memory.allocate(bytes).base), nil
}

// Free releases an allocation. Its addresses are never valid again.
func (d *Device) Free(p kernel.Ptr) error {
	if err := d.idle(); err != nil {
		return err
	}
	return d.memory.free(uint64(p))
}

func (d *Device) span(verb string, p kernel.Ptr, bytes int64, use func(a *allocation, offset int64) error) error {
	if err := d.idle(); err != nil || bytes == 0 {
		return err
	}
	d.memory.hostAccesses++
	a, offset := d.memory.find(uint64(p), bytes)
	if a == nil {
		return fmt.Errorf("sim: out-of-bounds %s of %d bytes %s", verb, bytes, d.memory.describe(uint64(p)))
	}
	return use(a, offset)
}

// Fill sets bytes of device memory to value.
func (d *Device) Fill(dst kernel.Ptr, bytes int64, value byte) error {
	return d.span("fill", dst, bytes, func(a *allocation, offset int64) error {
		a.fill(offset, bytes, value)
		return nil
	})
}

// Write copies to the device.
func (d *Device) Write(dst kernel.Ptr, src []byte) error {
	return d.span("write", dst, int64(len(src)), func(a *allocation, offset int64) error {
		a.write(offset, src)
		return nil
	})
}

// Read copies from the device, and refuses bytes that nothing has written.
func (d *Device) Read(dst []byte, src kernel.Ptr) error {
	return d.span("read", src, int64(len(dst)), func(a *allocation, offset int64) error {
		if n := a.read(dst, offset); n < len(dst) {
			return fmt.Errorf("sim: uninitialised read by the host %s", d.memory.describe(uint64(src)+uint64(n)))
		}
		return nil
	})
}

// Load finds the kernel's IR by name. It ignores the image.
func (d *Device) Load(k *kernel.Kernel, _ []byte) (kernel.Function, error) {
	if err := d.idle(); err != nil {
		return nil, err
	}
	source := d.kernels[k.Name]
	switch {
	case source == nil:
		return nil, fmt.Errorf("sim: there is no IR for kernel %s", k.Name)
	case source.Threads != k.Threads || source.SharedBytes != k.SharedBytes:
		return nil, fmt.Errorf("sim: the IR of kernel %s has another launch shape than its manifest", k.Name)
	case source.SharedBytes > maxSharedBytes:
		return nil, fmt.Errorf("sim: kernel %s needs %d bytes of shared memory, and a block can have %d",
			k.Name, source.SharedBytes, maxSharedBytes)
	case !k.RunsOn(d.Info()):
		return nil, fmt.Errorf("sim: kernel %s is for %s alone, and the device is sm_%d", k.Name, k.Arch, d.options.Capability)
	}
	return d.Function(k.Name)
}

// Function prepares the named kernel without a manifest.
func (d *Device) Function(name string) (kernel.Function, error) {
	source := d.kernels[name]
	if source == nil {
		return nil, fmt.Errorf("sim: there is no IR for kernel %s", name)
	}
	if err := ir.Verify(source); err != nil {
		return nil, fmt.Errorf("sim: %w", err)
	}
	return newFunction(d, source), nil
}

// Capture records the launches that record makes.
func (d *Device) Capture(record func() error) (kernel.Graph, error) {
	if err := d.idle(); err != nil {
		return nil, err
	}
	g := &graph{device: d}
	d.recording = g
	defer func() { d.recording = nil }()
	if err := record(); err != nil {
		return nil, err
	}
	return g, nil
}

// Close releases all memory.
func (d *Device) Close() error {
	*d = Device{options: d.options, closed: true}
	return nil
}

type graph struct {
	device   *Device
	launches []launch
	closed   bool
}

type launch struct {
	function *function
	grid     kernel.Grid
	args     []uint64
}

func (g *graph) Launch() error {
	if g.closed {
		return errors.New("sim: the graph is closed")
	}
	if err := g.device.idle(); err != nil {
		return err
	}
	for _, l := range g.launches {
		if err := l.function.Launch(l.grid, l.args); err != nil {
			return err
		}
	}
	return nil
}

func (g *graph) Close() error {
	g.launches, g.closed = nil, true
	return nil
}
