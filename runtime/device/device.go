// Package device opens an NVIDIA GPU for generated bindings to launch on. It loads the driver at
// run time, and needs neither cgo nor a CUDA toolkit. Package kerftest has a simulated GPU.
//
// Each kernel on these devices waits for all earlier work, so any may read what another wrote.
package device

import (
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/runtime/kernel"
)

// ErrNoGPU is wrapped by the error of a machine with no driver, or no device.
var ErrNoGPU = cuda.ErrNoGPU

// Open returns the GPU of that index, with a stream of its own in the primary context.
func Open(index int) (kernel.Device, error) { return inTurn(cuda.Open(index)) }

// Attach returns a device that works on the CUcontext and the CUstream of another library. Any
// address in that context serves as a kernel.Ptr. Close waits for the stream, and releases only
// what the device made. It must come before the stream or the context is destroyed.
func Attach(context, stream uintptr) (kernel.Device, error) {
	return inTurn(cuda.Attach(context, stream))
}

func inTurn(gpu *cuda.Device, err error) (kernel.Device, error) {
	if err != nil {
		return nil, err
	}
	gpu.LaunchInTurn()
	return gpu, nil
}
