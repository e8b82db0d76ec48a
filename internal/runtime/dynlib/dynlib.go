// Package dynlib opens C libraries at run time, without cgo. They stay loaded, since NVIDIA's keep threads of their own.
package dynlib

import "runtime"

// Library is an open library.
type Library struct{ handle uintptr }

// Open loads a library by its path, or by a name that the system's loader finds.
func Open(name string) (Library, error) {
	// The loader's last error belongs to a thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle, err := open(name)
	return Library{handle}, err
}

// Find returns the address of a function, for Call.
func (l Library) Find(symbol string) (uintptr, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return find(l.handle, symbol)
}

// Bind takes pointers to Go functions, and makes each call its symbol. Such calls allocate.
func (l Library) Bind(functions map[string]any) error {
	for symbol, function := range functions {
		address, err := l.Find(symbol)
		if err != nil {
			return err
		}
		bind(function, address)
	}
	return nil
}
