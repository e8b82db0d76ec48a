// Package irtest builds the small kernels that the printers' tests share, and plants faults in others.
package irtest

import (
	"math"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// Kernel builds a kernel of one warp, in a family of its own.
func Kernel(t testing.TB, name string, body func(b *tile.Builder)) *ir.Kernel {
	t.Helper()
	k, err := tile.Build(ir.Kernel{Name: name, Family: name, Doc: "It is a test.", Threads: ir.WarpLanes}, body)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

// EveryOp returns a kernel that holds each row of ir.Ops that sm_80 has. It is for compiling, not for running.
func EveryOp(t testing.TB) *ir.Kernel {
	return withOps(t, func(op ir.Op) bool { return !op.Hopper && !op.Ada })
}

// EveryHopperOp is EveryOp for the other rows, with the products of two widths.
func EveryHopperOp(t testing.TB) *ir.Kernel {
	return withOps(t, func(op ir.Op) bool {
		return op.Hint || op.Ada || op.Hopper && (op.Group == nil || op.Group.Columns == 16 || *op.Group == ir.GroupShape{Columns: 256})
	})
}

func withOps(t testing.TB, wanted func(ir.Op) bool) *ir.Kernel {
	return Kernel(t, "every_op", func(b *tile.Builder) {
		out := b.Param("out", ir.Ptr, "receives the results.")
		n := b.Param("n", ir.I32, "is an integer.")
		samples := map[ir.Type]tile.Val{
			ir.Ptr:  out,
			ir.I32:  n,
			ir.I64:  b.Param("stride", ir.I64, "is a long integer."),
			ir.F32:  b.Param("scale", ir.F32, "is a float."),
			ir.Pred: b.Lane().Lt(n),
		}
		b.Shared(1024)
		offset := 0
		keep := func(x tile.Val) {
			offset += 4
			out.Store(offset, asWord(b, out, x))
		}
		for _, op := range ir.Ops {
			if op.Class == ir.Control || op == ir.Note || op == ir.TableAddr || !wanted(op) {
				continue
			}
			operands := make([]any, len(op.In))
			for i, in := range op.In {
				operands[i] = samples[in]
			}
			for _, result := range b.Emit(op, immediate(op), operands...) {
				keep(result)
			}
		}
		b.Note("Constants, a table, a loop and a branch.")
		for _, x := range []float64{0, math.Copysign(0, -1), 0.1, -3, 1e-45, 3e38, math.Inf(1), math.Inf(-1), math.NaN()} {
			keep(samples[ir.F32].Max(x))
		}
		keep(n.AsFloat().Add(1))
		keep(b.Table("primes", []uint32{2, 3, 5, 0xfffffffb}).Word(n))
		sum := b.Var("sum", b.Int(0))
		b.For("i", 0, n, 1, func(i tile.Val) {
			b.If(i.Lt(b.Lane()), func() { sum.Set(sum.Add(out.Word(i))) })
		})
		keep(sum.Val)
	})
}

// immediate gives memory ops a negative offset, which is the harder one to print.
func immediate(op ir.Op) int {
	if op == ir.GrowRegisters || op == ir.ShrinkRegisters {
		return 232
	}
	if op.TouchesMemory() && len(op.In) > 0 && (op.PTX == "" || strings.Contains(op.PTX, "#")) {
		return -16
	}
	return 0
}

func asWord(b *tile.Builder, memory, x tile.Val) tile.Val {
	switch x.Type() {
	case ir.Pred:
		return x.Select(b.Int(1), 0)
	case ir.I64:
		return memory.Offset(x).Load(0, 1)[0]
	case ir.Ptr:
		return x.Load(0, 1)[0]
	}
	return x
}

// Lookups returns a loop of n shared-memory lookups, each at an offset that one prmt makes.
func Lookups(t testing.TB, n int) *ir.Kernel {
	return Kernel(t, "lookups", func(b *tile.Builder) {
		data := b.Param("data", ir.Ptr, "holds the codes, and receives the sums.")
		rows := b.Param("rows", ir.I32, "is the number of rows.")
		b.Shared(256)
		table := b.Shared(256 * 256)
		column := b.Lane().Mul(4).Named("column")
		column.Store(table, rows)
		b.Barrier()
		sum := b.Var("sum", b.Int(0))
		b.For("row", 0, rows, 1, func(row tile.Val) {
			at := data.At(row.Add(b.Lane()), n).Named("at")
			for i := range n / 16 {
				for _, word := range at.Stream(16*i, 4) {
					for j := range 4 {
						sum.Set(sum.Xor(word.Prmt(column, 0x5504|j<<4).Load(table+j%2*128, 1)[0]))
					}
				}
			}
		})
		data.At(b.Thread(), 16).Store(0, sum.Val, sum.Val, rows, rows)
	})
}
