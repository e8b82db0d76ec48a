package kernel

import "slices"

// Scheme is a way in which a checkpoint holds 8-bit matrices.
type Scheme string

// The schemes.
const (
	// W8A8Int8 and W8A8FP8 have a scale for each output, and round each row of activations to the weights' type.
	W8A8Int8 Scheme = "w8a8-int8"
	W8A8FP8  Scheme = "w8a8-fp8"
	// BlockFP8 has a scale for each block of weights, and takes bf16 activations.
	BlockFP8 Scheme = "fp8-block"
)

// Schemes lists them all.
func Schemes() []Scheme { return []Scheme{W8A8Int8, W8A8FP8, BlockFP8} }

// Number is what a kernel's constant "scheme" has for it: its place in Schemes, from one. It is zero for none.
func (s Scheme) Number() int { return slices.Index(Schemes(), s) + 1 }
