// Package safetensors reads and writes checkpoints in the safetensors format.
package safetensors

import (
	"fmt"
	"math/bits"
)

// DType is an element type, spelled as in the file's header.
type DType string

// The element types that Kerf computes with. Files may hold others.
const (
	F32  DType = "F32"
	F16  DType = "F16"
	BF16 DType = "BF16"
	U8   DType = "U8"
	I8   DType = "I8"
	E4M3 DType = "F8_E4M3"
)

var elementBits = map[DType]uint64{
	"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6,
	"BOOL": 8, U8: 8, I8: 8, E4M3: 8, "F8_E5M2": 8, "F8_E8M0": 8,
	F16: 16, BF16: 16, "U16": 16, "I16": 16,
	F32: 32, "U32": 32, "I32": 32,
	"F64": 64, "U64": 64, "I64": 64, "C64": 64,
}

// Tensor is a row-major, little-endian array.
// The Data of a Checkpoint's tensor is read-only, need not be aligned, and is valid until Close.
type Tensor struct {
	DType DType
	Shape []int
	Data  []byte
}

// check compares the shape with the data. The size of an element type newer than this package is taken on trust.
func (t Tensor) check() error {
	width, known := elementBits[t.DType]
	total := max(width, 1)
	for _, extent := range t.Shape {
		high, low := bits.Mul64(total, uint64(extent))
		if extent < 0 || high != 0 {
			return fmt.Errorf("shape %v is impossible", t.Shape)
		}
		total = low
	}
	if t.DType == "" {
		return fmt.Errorf("shape %v comes with no dtype", t.Shape)
	}
	if known && total != 8*uint64(len(t.Data)) {
		return fmt.Errorf("%s %v needs %d bytes but has %d", t.DType, t.Shape, total/8, len(t.Data))
	}
	return nil
}
