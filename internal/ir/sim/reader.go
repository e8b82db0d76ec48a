package sim

import (
	"fmt"

	"github.com/kerf/kerf/runtime/kernel"
)

type reader struct {
	device *Device
	data   []byte
}

// NewReader returns a reader that copies at once, as all work here runs.
func (d *Device) NewReader(bytes int) (kernel.Reader, error) {
	if bytes <= 0 {
		return nil, fmt.Errorf("sim: cannot prepare a read of %d bytes", bytes)
	}
	return &reader{device: d, data: make([]byte, 0, bytes)}, d.idle()
}

func (r *reader) Start(src kernel.Ptr, bytes int) error {
	if bytes < 0 || bytes > cap(r.data) {
		return fmt.Errorf("sim: a reader of %d bytes cannot read %d", cap(r.data), bytes)
	}
	r.data = r.data[:bytes]
	return r.device.Read(r.data, src)
}

func (r *reader) Wait() ([]byte, error) { return r.data, r.device.idle() }
