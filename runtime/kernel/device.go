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
