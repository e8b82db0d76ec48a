package cuda

import (
	"sync"
	"unsafe"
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
