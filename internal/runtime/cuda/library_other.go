//go:build !linux || !(amd64 || arm64)

package cuda

import "errors"

func openLibrary(string) (func(symbol string) (uintptr, error), error) {
	return nil, errors.New("CUDA is supported only on Linux, on amd64 and arm64")
}

func callC(uintptr, []uintptr) result { panic("cuda: no library is open") }
