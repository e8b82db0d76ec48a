package cuda

import (
	"fmt"
	"unsafe"

	"github.com/kerf/kerf/runtime/kernel"
)

type reader struct {
	device *Device
	pinned
	bytes int
}

// NewReader returns a reader with pinned memory of its own.
func (d *Device) NewReader(bytes int) (kernel.Reader, error) {
	if bytes <= 0 {
		return nil, fmt.Errorf("cannot prepare a read of %d bytes from the GPU", bytes)
	}
	r := &reader{device: d}
	err := d.uncaptured(func() (err error) {
		r.pinned, err = d.pin(bytes)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (r *reader) Start(src kernel.Ptr, bytes int) error {
	if bytes < 0 || bytes > len(r.buffer) {
		return fmt.Errorf("a reader of %d bytes cannot read %d from the GPU", len(r.buffer), bytes)
	}
	d := r.device
	return d.uncaptured(func() error {
		if r.bytes = bytes; bytes > 0 {
			if err := d.cu.call(d.cu.copyOut, uintptr(unsafe.Pointer(&r.buffer[0])), uintptr(src), uintptr(bytes), d.stream); err != nil {
				return err
			}
		}
		return d.mark(&r.pinned)
	})
}

func (r *reader) Wait() ([]byte, error) {
	if err := r.device.uncaptured(func() error { return r.device.await(&r.pinned) }); err != nil {
		return nil, err
	}
	return r.buffer[:r.bytes], nil
}
