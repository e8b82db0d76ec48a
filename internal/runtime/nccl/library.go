package nccl

import (
	"fmt"

	"github.com/kerf/kerf/internal/runtime/dynlib"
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
	version              func(code *int32) result
	initAll              func(comms *uintptr, count int32, ordinals *int32) result
	destroy, abort       func(comm uintptr) result
	errorString          func(result) string
	allReduce, allGather collective
}

// collective is called by its address, since a call through a Go function would allocate.
type collective struct {
	name    string
	address uintptr
}

const remedy = "install it (the libnccl2 package, or pip's nvidia-nccl-cu12), and put the folder with libnccl.so.2 in LD_LIBRARY_PATH"

func openLibrary(name string) (*library, error) {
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

func load(name string) (*library, error) {
	opened, err := dynlib.Open(name)
	if err != nil {
		return nil, err
	}
	l := &library{allReduce: collective{name: "ncclAllReduce"}, allGather: collective{name: "ncclAllGather"}}
	for _, c := range []*collective{&l.allReduce, &l.allGather} {
		if c.address, err = opened.Find(c.name); err != nil {
			return nil, err
		}
	}
	return l, opened.Bind(map[string]any{
		"ncclGetVersion":     &l.version,
		"ncclCommInitAll":    &l.initAll,
		"ncclCommDestroy":    &l.destroy,
		"ncclCommAbort":      &l.abort,
		"ncclGetErrorString": &l.errorString,
	})
}

func (l *library) check(function string, code result) error {
	if code == success {
		return nil
	}
	return fmt.Errorf("%s: %s", function, l.errorString(code))
}
