//go:build gorgonia

package gorgonia

import (
	"fmt"
	"strconv"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/kerf/kerf/runtime/device"
	"github.com/kerf/kerf/runtime/kernel"
)

// Attach returns a device that queues its work on a stream of the context. Any goroutine may use
// it, one at a time, and it leaves each thread's current context as it was. Close it before the
// stream or the context is destroyed. For a *cu.Ctx, pass its CUDAContext.
func Attach(context cu.CUContext, stream cu.Stream) (kernel.Device, error) {
	// A context shows its handle only as text.
	handle, err := strconv.ParseUint(context.String(), 0, 64)
	if err != nil {
		return nil, fmt.Errorf("the handle of a cu context: %w", err)
	}
	return device.Attach(uintptr(handle), uintptr(unsafe.Pointer(stream.C())))
}

// Ptr returns memory of the context as a kernel's argument.
func Ptr(p cu.DevicePtr) kernel.Ptr { return kernel.Ptr(p) }
