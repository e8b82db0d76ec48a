// Package lowrank launches the kernels that add plain low-rank products to a matmul's results:
// those of adapters, and of the trains that correct low-bit weights.
package lowrank

import "github.com/kerf/kerf/runtime/kernel"

// Rows is the input of a train or an adapter.
type Rows struct {
	// X is bf16 [Count][Stride]. Stride is a multiple of 8, and its padding holds zeros.
	X             kernel.Ptr
	Count, Stride int
	// Ranks, if set, is i32 [Count]. Without it, every row has the top rank.
	Ranks kernel.Ptr
	// Squares, if set, are those of a dense.Normed whose Values are X. Eps is the norm's.
	Squares kernel.Ptr
	Eps     float32
}

// Target places result i of a row at Out + 4·(row·Stride + i·Step).
type Target struct {
	Out          kernel.Ptr
	Stride, Step int
	// Add keeps what is there.
	Add bool
}

// Flags returns the parameter of that name.
func Flags(rows Rows, to Target) (flags int32) {
	for bit, set := range [...]bool{to.Add, rows.Squares != 0, rows.Ranks != 0} {
		if set {
			flags |= 1 << bit
		}
	}
	return flags
}
