package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// normThreads cover 4,096 channels with one load each: at batch 1 a norm's
// cost is the number of loads that wait for one another.
const normThreads = ir.WarpLanes * ir.WarpLanes

func norm() program {
	head := ir.Kernel{
		Name:    "final_norm",
		Family:  "rms_norm",
		Doc:     "Divides each row by its root mean square and multiplies each channel by its gain. The grid is (rows).",
		Threads: normThreads,
	}
	return program{"norm", head, func(b *tile.Builder) {
		out := b.Param("out", ir.Ptr, "is the result, bf16 [rows][hidden]")
		x := b.Param("x", ir.Ptr, "is the residual stream, f32 [][hidden]")
		gains := b.Param("gains", ir.Ptr, "is the norm's weights, f32 [hidden]")
		picks := b.Param("picks", ir.Ptr, "is the row of x for each row of out, i32 [rows]")
		picked := b.Param("picked", ir.I32, "is zero to ignore picks and take the rows in order")
		hidden := b.Param("hidden", ir.I32, "is the number of channels, a multiple of 4")
		eps := b.Param("eps", ir.F32, "is added to the mean square")

		b.AdmitNext()
		b.AwaitEarlier()
		row := b.Var("row", b.BlockX())
		b.If(picked.Ne(0), func() { row.Set(picks.Word(row)) })
		source := x.At(row, hidden.Mul(4)).Named("source")
		target := out.At(b.BlockX(), hidden.Mul(2)).Named("target")
		eachVector := func(body func(channel tile.Val)) { b.For("channel", b.Thread().Mul(4), hidden, 4*normThreads, body) }

		squares := b.Var("squares", b.Float(0))
		eachVector(func(channel tile.Val) {
			gains.At(channel, 4).Prefetch(0)
			for _, v := range tile.Named("x", loadFloats(source.At(channel, 4), 0)) {
				squares.Set(v.Fma(v, squares))
			}
		})
		scale := blockSum(b, squares.Val).Div(hidden.ToFloat()).Add(eps).Apply(ir.Rsqrt).Named("scale")
		eachVector(func(channel tile.Val) {
			y := tile.Named("x", loadFloats(source.At(channel, 4), 0))
			for i, gain := range tile.Named("gain", loadFloats(gains.At(channel, 4), 0)) {
				y[i] = y[i].Mul(scale).Mul(gain)
			}
			target.At(channel, 2).Store(0, tile.BF16.Pack(y[0], y[1]), tile.BF16.Pack(y[2], y[3]))
		})
	}}
}

// blockSum adds x over the block's 32 warps, and gives every thread the result.
func blockSum(b *tile.Builder, x tile.Val) tile.Val {
	b.Note("Add within each warp, then across the warps.")
	sums := b.Shared(4 * ir.WarpLanes)
	x = x.Sum(tile.WholeWarp).Named("warp_sum")
	b.If(b.Lane().Eq(0), func() { b.Warp().Mul(4).Store(sums, x) })
	b.Barrier()
	return b.Lane().Mul(4).Load(sums, 1)[0].AsFloat().Sum(tile.WholeWarp).Named("block_sum")
}
