package cuda

import (
	"errors"
	"time"
	"unsafe"
)

// OnStream lets another library queue work on the device's CUstream, also while a graph is
// captured. The context is current during the call.
func (d *Device) OnStream(queue func(stream uintptr) error) error {
	return d.bound(func() error { return queue(d.stream) })
}

// Time returns how long the GPU took over the work that queue gave it,
// including any time that it spent waiting for more.
func (d *Device) Time(queue func() error) (time.Duration, error) {
	var milliseconds float32
	err := d.uncaptured(func() error {
		cu := d.cu
		var events [2]uintptr
		for i := range events {
			if err := cu.query(cu.eventCreate, uintptr(unsafe.Pointer(&events[i])), 0); err != nil {
				return err
			}
			defer func() { _ = cu.call(cu.eventDestroy, events[i]) }()
		}
		if err := cu.call(cu.eventRecord, events[0], d.stream); err != nil {
			return err
		}
		if err := queue(); err != nil {
			return err
		}
		// queue may have used another device on this thread.
		return d.bound(func() error {
			if err := errors.Join(cu.call(cu.eventRecord, events[1], d.stream), d.wait()); err != nil {
				return err
			}
			return cu.query(cu.eventInterval, uintptr(unsafe.Pointer(&milliseconds)), events[0], events[1])
		})
	})
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}
