//go:build amd64 || arm64

package cuda

import "github.com/ebitengine/purego"

// openLibrary returns a function that finds the library's symbols. The library
// stays loaded, since the driver keeps threads of its own.
func openLibrary(name string) (func(symbol string) (uintptr, error), error) {
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	return func(symbol string) (uintptr, error) { return purego.Dlsym(handle, symbol) }, nil
}

func callC(function uintptr, args []uintptr) result {
	r, _, _ := purego.SyscallN(function, args...)
	return result(r)
}
