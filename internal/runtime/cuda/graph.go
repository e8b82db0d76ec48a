package cuda

import (
	"cmp"
	"errors"
	"unsafe"

	"github.com/kerf/kerf/runtime/kernel"
)

type graph struct {
	device *Device
	// exec is zero once the graph is closed.
	exec uintptr
}

// Capture records the launches that record makes, from any goroutine.
func (d *Device) Capture(record func() error) (kernel.Graph, error) {
	g := &graph{device: d}
	err := d.uncaptured(func() error {
		var template uintptr
		defer func() {
			if template != 0 {
				_ = d.cu.call(d.cu.graphDestroy, template)
			}
		}()
		if err := d.capture(&template, record); err != nil {
			return err
		}
		return d.cu.query(d.cu.instantiate, uintptr(unsafe.Pointer(&g.exec)), template, 0)
	})
	if err != nil {
		return nil, err
	}
	d.own(d.cu.execDestroy, g.exec)
	return g, nil
}

// capture always takes the stream out of capture again, even if record panics.
// The relaxed mode leaves other users of the driver in this process alone.
func (d *Device) capture(template *uintptr, record func() error) (err error) {
	if err := d.cu.call(d.cu.beginCapture, d.stream, captureRelaxed); err != nil {
		return err
	}
	d.capturing = true
	defer func() {
		d.capturing = false
		err = cmp.Or(err, d.bound(func() error {
			return d.cu.query(d.cu.endCapture, d.stream, uintptr(unsafe.Pointer(template)))
		}))
	}()
	return record()
}

func (g *graph) Launch() error {
	if g.exec == 0 {
		return errors.New("the CUDA graph is closed")
	}
	d := g.device
	return d.uncaptured(func() error { return d.cu.call(d.cu.execLaunch, g.exec, d.stream) })
}

func (g *graph) Close() error {
	exec := g.exec
	if g.exec = 0; exec == 0 || g.device.context == 0 {
		return nil
	}
	return g.device.release(g.device.cu.execDestroy, exec)
}
