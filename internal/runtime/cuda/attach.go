package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"
)

// Attach returns a device on the CUcontext and CUstream of another library, which Close leaves
// alone. Its kernels never start early, since that library's may write what they read first.
func Attach(context, stream uintptr) (*Device, error) { return attach(driverLibrary, context, stream) }

func attach(library string, context, stream uintptr) (*Device, error) {
	if context == 0 {
		return nil, errors.New("the CUDA context is null")
	}
	cu, err := loadDriver(library)
	if err != nil {
		return nil, err
	}
	d := &Device{cu: cu, context: context, stream: stream, guest: true}
	err = d.bound(func() error {
		var handle int32
		if err := cu.query(cu.contextDevice, uintptr(unsafe.Pointer(&handle))); err != nil {
			return err
		}
		if err := d.identify(uintptr(handle)); err != nil {
			return err
		}
		return d.pinStaging()
	})
	if err != nil {
		_ = d.Close() // It would only repeat the cause.
		return nil, fmt.Errorf("attaching to a CUDA context: %w", err)
	}
	d.overlaps = false
	return d, nil
}

// LaunchInTurn makes the kernels that are loaded from now on wait for all earlier work.
func (d *Device) LaunchInTurn() { d.overlaps = false }

// visit makes the context current for do, and then the one that the thread had before.
func (d *Device) visit(do func() error) (err error) {
	if err := d.cu.call(d.cu.pushContext, d.context); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, d.cu.call(d.cu.popContext, 0)) }()
	return do()
}
