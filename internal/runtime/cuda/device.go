// Package cuda runs kernels on an NVIDIA GPU. It opens the driver at run time,
// and needs neither cgo nor a toolkit.
//
// On sm_90 and later, kernels that allow it start before earlier ones end. KERF_OVERLAP=0
// in the environment turns that off, so that a profiler times each kernel alone.
package cuda

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"unsafe"

	"github.com/kerf/kerf/runtime/kernel"
)

// ErrNoGPU means that there is no driver, or no device. A GPU that is there
// but cannot be used gives another error.
var ErrNoGPU = errors.New("no NVIDIA GPU")

var (
	errClosed    = errors.New("the GPU device is closed")
	errCapturing = errors.New("only launches are allowed while a CUDA graph is captured")
)

// oldestCapability is the major compute capability that the kernels are built for.
const oldestCapability = 8

// Version is a version of CUDA, or a compute capability.
type Version struct{ Major, Minor int }

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// Device is one GPU with one stream. Any goroutine may use it, one at a time.
type Device struct {
	cu                  *driver
	info                kernel.DeviceInfo
	version, capability Version
	busID               string
	ordinal             int
	// The memory is not in info, which loads read at any time.
	freeBytes, totalBytes int64
	// overlaps says that kernels which allow it are launched early.
	overlaps bool
	// guest says that the context and the stream belong to another library.
	guest bool

	// context is zero once the device is closed.
	context, stream uintptr
	staging         staging
	// owned lists all that Close has to release, oldest first.
	owned     []resource
	owning    sync.Mutex
	capturing bool
}

var _ kernel.Device = (*Device)(nil)

const driverLibrary = "libcuda.so.1"

// Open prepares the GPU of that index among those that the driver shows.
func Open(ordinal int) (*Device, error) { return open(driverLibrary, ordinal) }

func open(library string, ordinal int) (*Device, error) {
	// The current context belongs to a thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cu, err := loadDriver(library)
	if err != nil {
		return nil, err
	}
	handle, err := findGPU(cu, ordinal)
	if err != nil {
		return nil, err
	}
	d := &Device{cu: cu, ordinal: ordinal}
	if err := d.identify(handle); err != nil {
		return nil, fmt.Errorf("GPU %d: %w", ordinal, err)
	}
	if err := d.start(handle); err != nil {
		return nil, errors.Join(fmt.Errorf("GPU %d, %s, does not start: %w", ordinal, d.info.Name, err), d.Close())
	}
	return d, nil
}

func (d *Device) identify(handle uintptr) error {
	cu, name, bus := d.cu, make([]byte, 256), make([]byte, 32)
	version, err := driverVersion(cu)
	err = errors.Join(err,
		cu.query(cu.deviceBus, uintptr(unsafe.Pointer(&bus[0])), uintptr(len(bus)), handle),
		cu.query(cu.deviceName, uintptr(unsafe.Pointer(&name[0])), uintptr(len(name)), handle))
	attribute := func(which uintptr) int {
		var value int32
		if err == nil {
			err = cu.query(cu.deviceAttribute, uintptr(unsafe.Pointer(&value)), which, handle)
		}
		return int(value)
	}
	d.busID = beforeNUL(bus)
	d.version = version
	d.capability = Version{attribute(attributeCapabilityMajor), attribute(attributeCapabilityMinor)}
	d.info = kernel.DeviceInfo{
		Name: beforeNUL(name), Multiprocessors: attribute(attributeMultiprocessors), SharedBytes: attribute(attributeSharedOptIn),
		Capability: 10*d.capability.Major + d.capability.Minor,
	}
	d.overlaps = d.capability.Major >= overlapCapability && cu.launchEx.address != 0 && os.Getenv("KERF_OVERLAP") != "0"
	if err == nil && d.capability.Major < oldestCapability {
		return fmt.Errorf("%s has compute capability %s, and the kernels need %d.0 or later", d.info.Name, d.capability, oldestCapability)
	}
	return err
}

// BusID returns the GPU's PCI address, by which other libraries know it.
func (d *Device) BusID() string { return d.busID }

func (d *Device) start(handle uintptr) error {
	cu := d.cu
	if err := cu.query(cu.retainContext, uintptr(unsafe.Pointer(&d.context)), handle); err != nil {
		d.context = 0
		return err
	}
	d.own(cu.releaseContext, handle)
	if err := cu.call(cu.setContext, d.context); err != nil {
		return err
	}
	if err := cu.query(cu.streamCreate, uintptr(unsafe.Pointer(&d.stream)), streamNonBlocking); err != nil {
		return err
	}
	d.own(cu.streamDestroy, d.stream)
	if err := d.pinStaging(); err != nil {
		return err
	}
	return d.measureMemory()
}

// bound runs do with the context current. A context is current in an OS thread,
// so the goroutine stays on its thread meanwhile.
func (d *Device) bound(do func() error) error {
	if d.context == 0 {
		return errClosed
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if d.guest {
		return d.visit(do)
	}
	if err := d.cu.call(d.cu.setContext, d.context); err != nil {
		return err
	}
	return do()
}

// uncaptured is bound for the work that a graph cannot hold.
func (d *Device) uncaptured(do func() error) error {
	if d.capturing {
		return errCapturing
	}
	return d.bound(do)
}

// Info describes the device, with the memory that is free now.
func (d *Device) Info() kernel.DeviceInfo {
	// A failure leaves the last figures, and the next call that can report it does.
	_ = d.uncaptured(d.measureMemory)
	info := d.info
	info.FreeBytes, info.TotalBytes = d.freeBytes, d.totalBytes
	return info
}

// DriverVersion is the newest version of CUDA that the driver supports.
func (d *Device) DriverVersion() Version { return d.version }

// Capability is the GPU's compute capability.
func (d *Device) Capability() Version { return d.capability }

// Ordinal is the GPU's index among those that the driver shows.
func (d *Device) Ordinal() int { return d.ordinal }
