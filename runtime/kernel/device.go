// Package kernel describes a folder of compiled kernels and the devices that
// launch them. Generated bindings depend on this package alone.
package kernel

// Ptr is an address in device memory.
type Ptr uint64

// Add returns the address that lies bytes after p.
func (p Ptr) Add(bytes int64) Ptr { return p + Ptr(bytes) }

// Grid is the number of blocks in a launch. A zero Y or Z counts as one, and
// a zero X launches nothing.
type Grid struct{ X, Y, Z int }

// DeviceInfo holds what launch planning needs to know of a device.
type DeviceInfo struct {
	Name            string
	Multiprocessors int
	// Capability is the compute capability, times ten: 90 for an H100.
	Capability int
	// SharedBytes is the most shared memory that one block can have.
	SharedBytes int
	FreeBytes   int64
	TotalBytes  int64
}

// Device is a GPU, or a simulator of one, with a single stream: copies, fills
// and launches take effect in the order of the calls. One goroutine at a time
// may use it.
type Device interface {
	Info() DeviceInfo
	// Alloc returns uninitialised memory, aligned to at least 256 bytes.
	Alloc(bytes int64) (Ptr, error)
	Free(p Ptr) error
	Fill(dst Ptr, bytes int64, value byte) error
	// Write copies to the device. The caller may reuse src once it returns.
	Write(dst Ptr, src []byte) error
	// Read waits for earlier work, then copies from the device.
	Read(dst []byte, src Ptr) error
	// NewReader prepares for reads of up to bytes that do not wait for later work.
	NewReader(bytes int) (Reader, error)
	// NewHostMemory returns uninitialised memory of the host, for the device to copy to and from.
	NewHostMemory(bytes int64) (HostMemory, error)
	// Load prepares a kernel from its image: PTX text or a cubin.
	Load(k *Kernel, image []byte) (Function, error)
	// Capture records the launches that record makes, without running them.
	// Nothing but launches may be called on the device meanwhile.
	Capture(record func() error) (Graph, error)
	// Close releases the device and all that was allocated or loaded on it.
	Close() error
}

// Reader copies from a device in two halves, so that more work can be queued between
// them. Closing the device releases it.
type Reader interface {
	// Start queues a copy, perhaps of no bytes.
	Start(src Ptr, bytes int) error
	// Wait returns the last copy's bytes once it and all earlier work are done.
	// They are valid until the next Start.
	Wait() ([]byte, error)
}

// HostMemory holds rows of device memory end to end. Its copies are queued like
// launches, and wait for nothing. Closing the device releases it.
type HostMemory interface {
	Save(offset int64, src Rows) error
	Load(dst Rows, offset int64) error
}

// Rows is Count runs of Bytes each within one allocation. Each starts Step × Bytes after the last.
type Rows struct {
	First              Ptr
	Bytes, Count, Step int64
}

// Fit reports whether there are rows, and they lie end to end from offset within size bytes.
func (r Rows) Fit(offset, size int64) bool {
	return min(r.Bytes, r.Count, r.Step) > 0 && offset >= 0 && r.Count <= (size-offset)/r.Bytes
}

// Function is a loaded kernel.
type Function interface {
	// Launch takes one element of args per parameter, with 32-bit values in
	// the low half.
	Launch(grid Grid, args []uint64) error
}

// Graph is a recorded run of launches.
type Graph interface {
	Launch() error
	Close() error
}
