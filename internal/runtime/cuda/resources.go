package cuda

import (
	"fmt"
	"slices"
)

type resource struct {
	destroy entry
	handle  uintptr
}

func (d *Device) own(destroy entry, handle uintptr) {
	d.owning.Lock()
	defer d.owning.Unlock()
	d.owned = append(d.owned, resource{destroy, handle})
}

// release destroys a resource once no queued work can use it.
func (d *Device) release(destroy entry, handle uintptr) error {
	return d.uncaptured(func() error {
		d.owning.Lock()
		defer d.owning.Unlock()
		i := slices.Index(d.owned, resource{destroy, handle})
		if i < 0 {
			return fmt.Errorf("%s: the device holds nothing at %#x", destroy.symbol, handle)
		}
		if err := d.wait(); err != nil {
			return err
		}
		d.owned = slices.Delete(d.owned, i, i+1)
		return d.cu.call(destroy, handle)
	})
}

// Close waits for the GPU and releases everything. It returns the first error,
// since after a kernel's fault every call gives the same.
func (d *Device) Close() error {
	if d.context == 0 {
		return nil
	}
	return d.uncaptured(func() error {
		err := d.wait()
		for _, r := range slices.Backward(d.owned) {
			if failure := d.cu.call(r.destroy, r.handle); err == nil {
				err = failure
			}
		}
		d.context, d.owned, d.staging = 0, nil, staging{}
		return err
	})
}
