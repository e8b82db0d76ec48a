//go:build !linux || !(amd64 || arm64)

package dynlib

import "errors"

var errSystem = errors.New("NVIDIA's libraries are supported only on Linux, on amd64 and arm64")

func open(string) (uintptr, error) { return 0, errSystem }

func find(uintptr, string) (uintptr, error) { return 0, errSystem }

func bind(any, uintptr) { panic(errSystem) }

// Call cannot be reached on this system, where no library opens.
func Call(uintptr, []uintptr) uintptr { panic(errSystem) }
