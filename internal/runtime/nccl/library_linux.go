//go:build amd64 || arm64

package nccl

import "github.com/ebitengine/purego"

// load leaves the library open, since it keeps threads of its own.
func load(name string) (*library, error) {
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	l := &library{}
	for symbol, function := range map[string]any{
		"ncclGetVersion":     &l.version,
		"ncclCommInitAll":    &l.initAll,
		"ncclCommDestroy":    &l.destroy,
		"ncclCommAbort":      &l.abort,
		"ncclGetErrorString": &l.errorString,
	} {
		address, err := purego.Dlsym(handle, symbol)
		if err != nil {
			return nil, err
		}
		purego.RegisterFunc(function, address)
	}
	l.allReduce, err = purego.Dlsym(handle, "ncclAllReduce")
	return l, err
}

func callC(function uintptr, args []uintptr) result {
	r, _, _ := purego.SyscallN(function, args...)
	return result(r)
}
