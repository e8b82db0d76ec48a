package tile

import (
	"fmt"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/ir"
)

// Half is a 16-bit float type. Two of them share a word, the first in its low half.
type Half uint8

// The 16-bit float types.
const (
	F16 Half = iota + 1
	BF16
)

// Pack rounds two floats into a word.
func (h Half) Pack(low, high Val) Val {
	if h == F16 {
		return low.b.op(ir.PackF16, low, high)
	}
	return low.b.op(ir.PackBF16, low, high)
}

// Unpack widens the two halves of a word.
func (h Half) Unpack(word Val) (low, high Val) {
	if h == F16 {
		both := word.b.Emit(ir.UnpackF16, 0, word)
		return both[0], both[1]
	}
	return word.Shl(16).AsFloat(), word.And(0xffff0000).AsFloat()
}

// Widen unpacks each word in turn.
func (h Half) Widen(words []Val) (x []Val) {
	for _, word := range words {
		low, high := h.Unpack(word)
		x = append(x, low, high)
	}
	return x
}

// Fma returns x·y + z for both halves of the words.
func (h Half) Fma(x Val, y, z any) Val {
	if h == F16 {
		return x.b.op(ir.FmaF16, x, y, z)
	}
	return x.b.op(ir.FmaBF16, x, y, z)
}

// Both returns the word that has x in both halves.
func (h Half) Both(x float32) int {
	if h == F16 {
		return int(half.F16(x)) * 0x10001
	}
	return int(half.BF16(x)) * 0x10001
}

// Saturate is Pack, but what f16 cannot hold becomes its largest number.
func (h Half) Saturate(low, high Val) Val {
	if h == F16 {
		return h.Pack(low, high).Apply(ir.FiniteF16)
	}
	return h.Pack(low, high)
}

// A is a warp's 16×16 left operand. With g = Group and t = InGroup, its words
// are the pairs at (g, 2t), (g+8, 2t), (g, 2t+8) and (g+8, 2t+8).
type A struct {
	Type  Half
	Words [4]Val
}

// B is a warp's 16×8 right operand. Its words are the vertical pairs at
// (2t, g) and (2t+8, g).
type B struct {
	Type  Half
	Words [2]Val
}

// C is a warp's 16×8 float result: (g, 2t), (g, 2t+1), (g+8, 2t), (g+8, 2t+1).
type C [4]Val

// Zero returns a result of zeros.
func (b *Builder) Zero() C {
	zero := b.Float(0)
	return C{zero, zero, zero, zero}
}

// Mma returns a·b + c, on the tensor cores.
func Mma(a A, b B, c C) C {
	if a.Type != b.Type {
		panic(fmt.Sprintf("tile: mma operands have types %d and %d", a.Type, b.Type))
	}
	x, y := a.Words, b.Words
	return C(c[0].b.Emit(mmaOps[a.Type], 0, x[0], x[1], x[2], x[3], y[0], y[1], c[0], c[1], c[2], c[3]))
}

// Accumulator is a C held in variables.
type Accumulator []*Var

// Accumulators declares n accumulators of zeros.
func (b *Builder) Accumulators(name string, n int) []Accumulator {
	all := make([]Accumulator, n)
	for i := range all {
		all[i] = b.EqualVars(fmt.Sprintf("%s%d_", name, i), len(C{}), b.Float(0))
	}
	return all
}

// Get returns the current sums.
func (acc Accumulator) Get() C { return C(Values(acc)) }

// AddProduct adds a·b.
func (acc Accumulator) AddProduct(a A, b B) {
	sum := Mma(a, b, acc.Get())
	Assign(acc, sum[:])
}

// LoadMatrices reads four 8×8 matrices of halves from shared memory. In lane i,
// x + offset is the start of row i%8 of matrix i/8. Word m is the pair at
// (g, 2t) of matrix m, or of its transpose.
func (x Val) LoadMatrices(offset int, transposed bool) [4]Val {
	op := ir.LoadMatrix
	if transposed {
		op = ir.LoadMatrixTrans
	}
	return [4]Val(x.b.Emit(op, offset, x))
}
