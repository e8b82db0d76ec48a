package cuda

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"

	"github.com/kerf/kerf/internal/runtime/dynlib"
)

// result is a CUresult.
type result uint32

// Constants of cuda.h.
const (
	success               result = 0
	outOfMemory           result = 2
	stubLibrary           result = 34
	noDevice              result = 100
	unsupportedPTXVersion result = 222

	attributeMultiprocessors = 16
	attributeCapabilityMajor = 75
	attributeCapabilityMinor = 76
	attributeSharedOptIn     = 97

	functionMaxDynamicShared = 8
	functionCarveout         = 9
	launchOverlapped         = 6
	jitErrorLog              = 5
	jitErrorLogSize          = 6
	streamNonBlocking        = 1
	captureRelaxed           = 2
	eventUntimed             = 2
	pinnedMemory             = 1
	deviceMemory             = 2
)

// entry is a function of the driver.
type entry struct {
	symbol  string
	address uintptr
}

// entries lists the functions in use, each in a version that CUDA 11.4 and all
// later drivers have.
type entries struct {
	init, version, errorName, errorString                 entry
	deviceCount, deviceGet, deviceName, deviceAttribute   entry
	retainContext, releaseContext, setContext             entry
	pushContext, popContext, contextDevice                entry
	memoryInfo, alloc, free, hostAlloc, hostFree          entry
	fill, copyIn, copyOut, copyWithin, copyRows           entry
	streamCreate, streamDestroy, streamWait               entry
	moduleLoad, moduleUnload, moduleFunction              entry
	functionAttribute, launch                             entry
	beginCapture, endCapture, instantiate                 entry
	graphDestroy, execLaunch, execDestroy                 entry
	eventCreate, eventDestroy, eventRecord, eventInterval entry
	eventWait, deviceBus                                  entry
	// launchEx came with CUDA 11.8, as did sm_90. Its address is zero in older drivers.
	launchEx entry
}

func (e *entries) symbols() map[string]*entry {
	return map[string]*entry{
		"cuInit":                       &e.init,
		"cuDriverGetVersion":           &e.version,
		"cuGetErrorName":               &e.errorName,
		"cuGetErrorString":             &e.errorString,
		"cuDeviceGetCount":             &e.deviceCount,
		"cuDeviceGet":                  &e.deviceGet,
		"cuDeviceGetName":              &e.deviceName,
		"cuDeviceGetPCIBusId":          &e.deviceBus,
		"cuDeviceGetAttribute":         &e.deviceAttribute,
		"cuDevicePrimaryCtxRetain":     &e.retainContext,
		"cuDevicePrimaryCtxRelease_v2": &e.releaseContext,
		"cuCtxSetCurrent":              &e.setContext,
		"cuCtxPushCurrent_v2":          &e.pushContext,
		"cuCtxPopCurrent_v2":           &e.popContext,
		"cuCtxGetDevice":               &e.contextDevice,
		"cuMemGetInfo_v2":              &e.memoryInfo,
		"cuMemAlloc_v2":                &e.alloc,
		"cuMemFree_v2":                 &e.free,
		"cuMemHostAlloc":               &e.hostAlloc,
		"cuMemFreeHost":                &e.hostFree,
		"cuMemsetD8Async":              &e.fill,
		"cuMemcpyDtoDAsync_v2":         &e.copyWithin,
		"cuMemcpyHtoDAsync_v2":         &e.copyIn,
		"cuMemcpyDtoHAsync_v2":         &e.copyOut,
		"cuMemcpy3DAsync_v2":           &e.copyRows,
		"cuStreamCreate":               &e.streamCreate,
		"cuStreamDestroy_v2":           &e.streamDestroy,
		"cuStreamSynchronize":          &e.streamWait,
		"cuModuleLoadDataEx":           &e.moduleLoad,
		"cuModuleUnload":               &e.moduleUnload,
		"cuModuleGetFunction":          &e.moduleFunction,
		"cuFuncSetAttribute":           &e.functionAttribute,
		"cuLaunchKernel":               &e.launch,
		"cuStreamBeginCapture_v2":      &e.beginCapture,
		"cuStreamEndCapture":           &e.endCapture,
		"cuGraphInstantiateWithFlags":  &e.instantiate,
		"cuGraphDestroy":               &e.graphDestroy,
		"cuGraphLaunch":                &e.execLaunch,
		"cuGraphExecDestroy":           &e.execDestroy,
		"cuEventCreate":                &e.eventCreate,
		"cuEventDestroy_v2":            &e.eventDestroy,
		"cuEventRecord":                &e.eventRecord,
		"cuEventElapsedTime":           &e.eventInterval,
		"cuEventSynchronize":           &e.eventWait,
	}
}

// driver calls into the driver's library.
type driver struct {
	entries
	// args is where a call's arguments wait, so that passing them allocates nothing.
	args [11]uintptr
}

func loadDriver(library string) (*driver, error) {
	opened, err := dynlib.Open(library)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoGPU, err)
	}
	cu := &driver{}
	for symbol, e := range cu.symbols() {
		e.symbol = symbol
		if e.address, err = opened.Find(symbol); err != nil {
			return nil, fmt.Errorf("the NVIDIA driver is too old, as it lacks %s; update it", symbol)
		}
	}
	cu.launchEx.symbol = "cuLaunchKernelEx"
	cu.launchEx.address, _ = opened.Find(cu.launchEx.symbol)
	return cu, nil
}

func callC(function uintptr, args []uintptr) result { return result(dynlib.Call(function, args)) }

// call allocates nothing. No argument may point into a goroutine's stack.
func (cu *driver) call(e entry, args ...uintptr) error {
	if code := callC(e.address, cu.args[:copy(cu.args[:], args)]); code != success {
		return &driverError{code: code, text: fmt.Sprintf("%s: %s", e.symbol, cu.explain(code))}
	}
	return nil
}

// query is call for arguments that are uintptr(unsafe.Pointer(p)), for any p.
// The conversion has to stand in the argument list.
//
//go:uintptrescapes
func (cu *driver) query(e entry, args ...uintptr) error { return cu.call(e, args...) }

//go:uintptrescapes
func callWithPointers(e entry, args ...uintptr) result { return callC(e.address, args) }

func (cu *driver) explain(code result) string {
	var name, text *byte
	if callWithPointers(cu.errorName, uintptr(code), uintptr(unsafe.Pointer(&name))) != success ||
		callWithPointers(cu.errorString, uintptr(code), uintptr(unsafe.Pointer(&text))) != success {
		return fmt.Sprint("CUDA error ", code)
	}
	return fmt.Sprintf("%s (%s)", goString(text), goString(name))
}

func goString(p *byte) string {
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}

// beforeNUL returns the text that the driver wrote into a buffer.
func beforeNUL(buffer []byte) string {
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(bytes.TrimSpace(text))
}

type driverError struct {
	code result
	text string
}

func (e *driverError) Error() string { return e.text }

func hasCode(err error, code result) bool {
	e, ok := errors.AsType[*driverError](err)
	return ok && e.code == code
}
