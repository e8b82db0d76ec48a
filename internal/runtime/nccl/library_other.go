//go:build !linux || !(amd64 || arm64)

package nccl

import "errors"

func load(string) (*library, error) { return nil, errors.ErrUnsupported }

func callC(uintptr, []uintptr) result { panic("nccl: no library is open") }
