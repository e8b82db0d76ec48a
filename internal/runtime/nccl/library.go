package nccl

import (
	"fmt"
	"runtime"
)

// Constants of nccl.h.
const (
	success     = 0
	float32Type = 7
	sum         = 0
	// oldestVersion, 2.9.0, is the first whose collectives a graph can hold.
	oldestVersion = 20900
)

// result is an ncclResult_t.
type result int32

// library is the functions in use. A communicator is a uintptr.
type library struct {
	version        func(code *int32) result
	initAll        func(comms *uintptr, count int32, ordinals *int32) result
	destroy, abort func(comm uintptr) result
	errorString    func(result) string
	// allReduce is an address, since a call through a Go function would allocate.
	allReduce uintptr
}

const remedy = "install it (the libnccl2 package, or pip's nvidia-nccl-cu12), and put the folder with libnccl.so.2 in LD_LIBRARY_PATH"

func openLibrary(name string) (*library, error) {
	// The loader's last error belongs to a thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	l, err := load(name)
	if err != nil {
		return nil, fmt.Errorf("%w: %w; %s", ErrMissing, err, remedy)
	}
	var version int32
	if err := l.check("ncclGetVersion", l.version(&version)); err != nil {
		return nil, err
	}
	if version < oldestVersion {
		return nil, fmt.Errorf("%w: %s is version %d.%d; %s", ErrMissing, name, version/1000, version%1000/100, remedy)
	}
	return l, nil
}

func (l *library) check(function string, code result) error {
	if code == success {
		return nil
	}
	return fmt.Errorf("%s: %s", function, l.errorString(code))
}
