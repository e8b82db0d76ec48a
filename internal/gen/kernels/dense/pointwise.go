package dense

import (
	"math"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const pointThreads = 128

// Activate returns GELU(x) by tanh where gelu holds, and otherwise SiLU(x). Both are x times a sigmoid.
func Activate(b *tile.Builder, x, gelu tile.Val) tile.Val {
	rate := 2 * math.Sqrt(2/math.Pi) * -math.Log2E
	linear, cubic := gelu.Select(b.Float(rate), -math.Log2E), gelu.Select(b.Float(0.044715*rate), 0)
	return x.Mul(x.Mul(cubic).Fma(x, linear).Mul(x).Apply(ir.Exp2).Add(1).Apply(ir.Rcp)).Named("activated")
}

// pointwise builds a kernel in which a thread takes four adjacent numbers. params declares the other parameters.
func pointwise(role, name, doc string, params func(b *tile.Builder, width tile.Val) func(row, column tile.Val)) program {
	head := ir.Kernel{
		Name: name, Family: name, Doc: doc + " The grid is (rows, tiles of columns).",
		Threads: pointThreads, Constants: map[string]int{"tile_columns": 4 * pointThreads},
	}
	return program{role, head, func(b *tile.Builder) {
		width := b.Param("width", ir.I32, "is the length of a row, a multiple of 4")
		body := params(b, width)
		column := b.BlockY().Mul(pointThreads).Add(b.Thread()).Mul(4).Named("column")
		b.AdmitNext()
		b.AwaitEarlier()
		b.If(column.Lt(width), func() { body(b.BlockX(), column) })
	}}
}

func capLogits() program {
	return pointwise("cap", "cap_logits", "Turns each logit x into limit·tanh(x/limit).", func(b *tile.Builder, width tile.Val) func(row, column tile.Val) {
		logits := b.Param("logits", ir.Ptr, "is f32 [rows][width]")
		limit := b.Param("limit", ir.F32, "is the cap")
		return func(row, column tile.Val) {
			at, rate := logits.At(row, width.Mul(4)).At(column, 4), b.Float(2*math.Log2E).Div(limit)
			x := loadFloats(at, 0)
			for i := range x {
				x[i] = x[i].Mul(rate).Apply(ir.Exp2).Add(1).Apply(ir.Rcp).Fma(limit.Mul(-2), limit)
			}
			at.Store(0, x...)
		}
	})
}

func gateInputs() program {
	return pointwise("gate", "gate_inputs", "Multiplies a layer's inputs by the activation of their gates.", func(b *tile.Builder, width tile.Val) func(row, column tile.Val) {
		out := b.Param("out", ir.Ptr, "is bf16 [rows][width]")
		gates := b.Param("gates", ir.Ptr, "is f32 [rows][width]")
		inputs := b.Param("inputs", ir.Ptr, "is f32 [rows][input_stride]")
		stride := b.Param("input_stride", ir.I32, "is the length of a row of inputs")
		gelu := b.Param("gelu", ir.I32, "is zero for SiLU")
		return func(row, column tile.Val) {
			x := loadFloats(gates.At(row, width.Mul(4)).At(column, 4), 0)
			for i := range x {
				x[i] = Activate(b, x[i], gelu.Ne(0))
			}
			out.At(row, width.Mul(2)).At(column, 2).Store(0, gained(x, loadFloats(inputs.At(row, stride.Mul(4)).At(column, 4), 0))...)
		}
	})
}
