package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// The bits of mix's flags.
const (
	mixKeeps = 1 << iota
	mixNorms
	mixGains
	mixStartsNorm
	mixMeasures
)

// mix does what a matmul's epilogue cannot, since it needs a whole row: a norm of its results.
func mix() program {
	head := ir.Kernel{
		Name:   "mix",
		Family: "mix",
		Doc: "Sets each run of out to (out + the RMS norm of the same run of x, times gains) times scale, and starts the next norm. " +
			"The grid is (rows, runs).",
		Threads: normThreads,
	}
	return program{"mix", head, func(b *tile.Builder) {
		out := b.Param("out", ir.Ptr, "is f32 [rows][stride], and may be x")
		x := b.Param("x", ir.Ptr, "is f32 [rows][stride]")
		gains := b.Param("gains", ir.Ptr, "is f32 [width]")
		nextGains := b.Param("next_gains", ir.Ptr, "is the weights of the next norm, f32 [width]")
		normed := b.Param("normed", ir.Ptr, "receives out times the next gains, bf16 [rows][width]")
		squares := b.Param("squares", ir.Ptr, squaresDoc)
		means := b.Param("means", ir.Ptr, "is f32 [rows]: with parts, the sum of that many mean squares, which the norm takes in place of that of x")
		parts := b.Param("parts", ir.I32, "is zero unless other devices have the rest of the run")
		width := b.Param("width", ir.I32, "is the length of a run, a multiple of 4")
		stride := b.Param("stride", ir.I32, "is the length of a row")
		flags := b.Param("flags", ir.I32, "adds 1 to add to out, 2 to norm x, 4 to apply the gains, and with one run, 8 to write normed and squares, and 16 to write the mean square of x to means")
		eps := b.Param("eps", ir.F32, "is added to the mean square")
		scale := b.Param("scale", ir.F32, "multiplies the result")
		has := func(flag int) tile.Val { return flags.And(flag).Ne(0) }

		row := b.BlockX().Named("row")
		run := func(matrix tile.Val) tile.Val { return matrix.At(row, stride.Mul(4)).At(b.BlockY(), width.Mul(4)) }
		b.AdmitNext()
		b.AwaitEarlier()
		factor := b.Var("factor", b.Float(1))
		b.If(has(mixNorms|mixMeasures), func() {
			total := b.Var("total", b.Float(0))
			b.For("channel", b.Thread().Mul(4), width, 4*normThreads, func(channel tile.Val) {
				total.Set(total.Add(sumOfSquares(loadFloats(run(x).At(channel, 4), 0))))
			})
			mean := b.Var("mean", blockSum(b, total.Val).Div(width.ToFloat()))
			b.If(has(mixMeasures).And(b.Thread().Eq(0)), func() { means.At(row, 4).Store(0, mean.Val) })
			b.If(parts.Ne(0), func() { mean.Set(means.Word(row).AsFloat().Div(parts.ToFloat())) })
			factor.Set(has(mixNorms).Select(mean.Add(eps).Apply(ir.Rsqrt), 1))
		})
		b.Note("Whole warps go round, since the squares need shuffles.")
		b.For("first", b.Warp().Mul(4*ir.WarpLanes), width, 4*normThreads, func(first tile.Val) {
			channel := first.Add(b.Lane().Mul(4)).Named("channel")
			inside := channel.Lt(width).Named("inside")
			load := func(name string, wanted, list tile.Val, otherwise float64) []tile.Val {
				vars := b.EqualVars(name, 4, b.Float(otherwise))
				b.If(wanted.And(inside), func() { tile.Assign(vars, loadFloats(list.At(channel, 4), 0)) })
				return tile.Values(vars)
			}
			y, earlier := load("x", inside, run(x), 0), load("earlier", has(mixKeeps), run(out), 0)
			gain, next := load("gain", has(mixGains), gains, 1), load("next_gain", has(mixStartsNorm), nextGains, 0)
			for i := range y {
				y[i] = y[i].Mul(factor).Fma(gain[i], earlier[i]).Mul(scale)
			}
			sum := inside.Select(sumOfSquares(y), 0).Sum(panelTeam - 1)
			b.If(inside, func() { run(out).At(channel, 4).Store(0, y...) })
			b.If(inside.And(has(mixStartsNorm)), func() {
				normed.At(row, width.Mul(2)).At(channel, 2).Store(0, gained(y, next)...)
				b.If(channel.Rem(panelOutputs).Eq(0), func() {
					squares.At(row.Mul(squareVectors(width)), vectorBytes).At(channel.Div(panelOutputs), 4).Store(0, sum)
				})
			})
		})
	}}
}
