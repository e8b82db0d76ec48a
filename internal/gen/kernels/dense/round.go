package dense

import (
	"math"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	// roundThreads is few enough that a block finds registers beside the matmuls before and after it.
	roundThreads = 256
	// heldVectors of each thread stay in registers, so a row of up to 16,384 is read once.
	heldVectors = 8
	// leastSize stands in for the largest of a row of zeros.
	leastSize = 0x1p-100
)

// rounder builds the kernel that makes the 8-bit activations of a matmul.
type rounder struct {
	*tile.Builder
	operands                       tile.Half
	source, target, inputs, padded tile.Val
}

func round(name string, operands tile.Half) program {
	head := ir.Kernel{
		Name:    "round_" + name,
		Family:  "round_rows",
		Doc:     "Rounds each row of activations to 8 bits, and gives the factor of its sums. The grid is (rows).",
		Threads: roundThreads, MinBlocks: 3,
	}
	return program{"round", head, func(b *tile.Builder) {
		codes := b.Param("codes", ir.Ptr, "receives the codes, [rows][inputs, padded with zeros to a multiple of 16]")
		factors := b.Param("factors", ir.Ptr, "receives what a code of each row stands for, f32 [rows]")
		x := b.Param("x", ir.Ptr, "is the activations, bf16 [rows][inputs]")
		squares := b.Param("squares", ir.Ptr, "is the squares that were written with the activations")
		normed := b.Param("normed", ir.I32, "is not zero if the rows are still to be divided by their root mean square")
		inputs := b.Param("inputs", ir.I32, "is a multiple of 8")
		eps := b.Param("eps", ir.F32, "is added to the mean square")
		static := b.Param("static_scale", ir.F32, "is every row's scale, or zero for that which fits its largest value")
		sharers := b.Param("sharers", ir.I32, "is how many rows of codes each row of x gives")
		picks := b.Param("picks", ir.Ptr, "is the index in picked_scales for each row of codes, i32 [rows]; -1 stands for 0")
		picked := b.Param("picked_scales", ir.Ptr, "is f32, and takes the place of a negative static_scale")

		row, padded := b.BlockX().Div(sharers).Named("row"), inputs.CeilDiv(vectorBytes).Mul(vectorBytes).Named("padded")
		r := rounder{b, operands, x.At(row, inputs.Mul(2)).Named("source"), codes.At(b.BlockX(), padded).Named("target"), inputs, padded}
		b.AdmitNext()
		b.AwaitEarlier()
		held := r.load(r.own(0), heldVectors)
		scale := b.Var("scale", static)
		b.If(static.Lt(0), func() { scale.Set(picked.Word(picks.Word(b.BlockX()).Max(0)).AsFloat()) })
		norm := Norm{Builder: b, Squares: squares, Rows: row.Add(1), Channels: inputs, Eps: eps}.Scales(normed.Ne(0), ir.WarpLanes, row)[0]
		largest := r.largest(held)
		step := static.Eq(0).Select(largest.Max(leastSize).Div(r.reach()), scale.Div(norm)).Named("step")
		b.Note("Codes may hide a value that is not finite, so the factor passes it on.")
		b.If(b.Thread().Eq(0), func() { factors.At(b.BlockX(), 4).Store(0, largest.Fma(0, step.Mul(norm))) })
		gain := b.Float(1).Div(step).Named("gain")
		for i, words := range held {
			r.store(r.own(i), words, gain)
		}
		r.eachOther(func(input tile.Val, words vector) { r.store(input, words, gain) })
	}}
}

// reach is the level of a row's largest value, as compressed-tensors has it.
func (r rounder) reach() float64 {
	if r.operands == tile.Int8 {
		return 127.5
	}
	return half.MaxE4M3
}

// own returns the first input of the thread's i-th vector.
func (r rounder) own(i int) tile.Val { return r.Thread().Add(i * roundThreads).Mul(vectorInputs) }

// load returns a thread's vectors from an input on, with zeros past the row's end.
func (r rounder) load(first tile.Val, count int) (vectors []vector) {
	for i := range count {
		input, words := first.Add(i*roundThreads*vectorInputs), r.EqualVars("x", 4, r.Int(0))
		r.If(input.Lt(r.inputs), func() { tile.Assign(words, r.source.At(input, 2).Load(0, 4)) })
		vectors = append(vectors, tile.Values(words))
	}
	return vectors
}

// eachOther visits the vectors that are not held.
func (r rounder) eachOther(visit func(input tile.Val, words vector)) {
	r.For("input", r.own(heldVectors), r.padded, roundThreads*vectorInputs, func(input tile.Val) { visit(input, r.load(input, 1)[0]) })
}

// largest returns the row's greatest size. It compares bits, by which a NaN is greatest.
func (r rounder) largest(held []vector) tile.Val {
	const warps = roundThreads / ir.WarpLanes
	most := r.Var("most", r.Int(0))
	see := func(_ tile.Val, words vector) {
		for _, word := range words {
			most.Set(most.Max(word.And(0x7fff0000).Max(word.Shl(16).And(math.MaxInt32))))
		}
	}
	for _, words := range held {
		see(tile.Val{}, words)
	}
	r.eachOther(see)
	box, ofWarp := r.Shared(4*warps), most.Highest(tile.WholeWarp)
	r.If(r.Lane().Eq(0), func() { r.Warp().Mul(4).Store(box, ofWarp) })
	r.Barrier()
	return r.Lane().Rem(warps).Mul(4).Load(box, 1)[0].Highest(warps - 1).AsFloat().Named("largest")
}

func (r rounder) store(input tile.Val, words vector, gain tile.Val) {
	r.If(input.Lt(r.padded), func() {
		levels := scaledHalves(words, gain)
		r.target.Offset(input).Store(0, r.operands.PackBytes(levels[:4]), r.operands.PackBytes(levels[4:]))
	})
}
