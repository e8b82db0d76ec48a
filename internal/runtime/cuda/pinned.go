package cuda

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/kerf/kerf/runtime/kernel"
)

// pinned is host memory that the GPU copies to and from by itself, with an event
// that marks the last such copy.
type pinned struct {
	buffer []byte
	event  uintptr
}

func (d *Device) allocHost(bytes int) ([]byte, error) {
	var host *byte
	if err := d.cu.query(d.cu.hostAlloc, uintptr(unsafe.Pointer(&host)), uintptr(bytes), 0); err != nil {
		return nil, err
	}
	d.own(d.cu.hostFree, uintptr(unsafe.Pointer(host)))
	return unsafe.Slice(host, bytes), nil
}

func (d *Device) pin(bytes int) (p pinned, err error) {
	if p.buffer, err = d.allocHost(bytes); err != nil {
		return p, err
	}
	if err := d.cu.query(d.cu.eventCreate, uintptr(unsafe.Pointer(&p.event)), eventUntimed); err != nil {
		return p, err
	}
	d.own(d.cu.eventDestroy, p.event)
	return p, nil
}

// mark notes that the work queued so far uses p.
func (d *Device) mark(p *pinned) error { return d.cu.call(d.cu.eventRecord, p.event, d.stream) }

// await returns when the work before p's last mark is done, or at once if it has none.
func (d *Device) await(p *pinned) error { return d.cu.call(d.cu.eventWait, p.event) }

const (
	stagingBytes = 4 << 20
	stagingParts = 3
	stagingAlign = 256
)

// staging is what Write and Read pass through, so that the driver never sees the caller's
// memory. Its parts fill in turn, so a write need not wait for the stream to be idle.
type staging struct {
	parts [stagingParts]pinned
	// used is how much of the current part queued copies may still need.
	current, used int
}

func (d *Device) pinStaging() (err error) {
	for i := range d.staging.parts {
		if d.staging.parts[i], err = d.pin(stagingBytes); err != nil {
			return err
		}
	}
	return nil
}

// stage returns room for size bytes, or for as many as a part can ever hold.
func (d *Device) stage(size int) ([]byte, error) {
	s := &d.staging
	size = min(size, stagingBytes)
	if s.used+size > stagingBytes {
		if err := d.mark(&s.parts[s.current]); err != nil {
			return nil, err
		}
		s.current, s.used = (s.current+1)%stagingParts, 0
		if err := d.await(&s.parts[s.current]); err != nil {
			return nil, err
		}
	}
	room := s.parts[s.current].buffer[s.used:][:size]
	s.used += (size + stagingAlign - 1) &^ (stagingAlign - 1)
	return room, nil
}

// copyOnCores fills dst from src, since one core copies more slowly than the bus does.
func copyOnCores(dst, src []byte) {
	const share = stagingBytes / 4
	var copying sync.WaitGroup
	for at := share; at < len(dst); at += share {
		copying.Go(func() { copy(dst[at:min(at+share, len(dst))], src[at:]) })
	}
	copy(dst[:min(share, len(dst))], src)
	copying.Wait()
}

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
