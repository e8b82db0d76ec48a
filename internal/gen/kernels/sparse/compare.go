package sparse

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// Compare builds the kernel that makes one score of a token's scores for several queries.
func Compare(name string) (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name:   name,
		Family: "compare",
		Doc: "Turns each query head's scores of some tokens into standard scores, and keeps each token's highest. " +
			"The grid has a block for each KV head.",
		Threads: blockThreads,
	}, func(b *tile.Builder) {
		raw := b.Param("raw", ir.Ptr, "is f32 [KV head][query][score_step].")
		scores := b.Param("scores", ir.Ptr, "is f32 [KV head][score_step].")
		step := b.Param("score_step", ir.I32, "is the distance between rows of scores, in floats.")
		count := b.Param("count", ir.I32, "is the number of tokens.")
		queries := b.Param("queries", ir.I32, "is the number of query heads for each KV head.")
		b.AdmitNext()
		b.AwaitEarlier()

		best := scores.At(b.BlockX(), step.Mul(4)).Named("best")
		b.For("query", 0, queries, 1, func(query tile.Val) {
			row := raw.At(b.BlockX().Mul(queries).Add(query), step.Mul(4)).Named("row")
			each := func(visit func(token, score tile.Val)) {
				b.For("token", b.Thread(), count, blockThreads, func(token tile.Val) { visit(token, row.Word(token).AsFloat()) })
			}
			average := func(of func(score tile.Val) tile.Val) tile.Val {
				sum := b.Var("sum", b.Float(0))
				each(func(_, score tile.Val) { sum.Set(sum.Add(of(score))) })
				return blockSum(b, sum.Val).Div(count.ToFloat())
			}
			mean := average(func(score tile.Val) tile.Val { return score }).Named("mean")
			variance := average(func(score tile.Val) tile.Val { return score.Sub(mean).Mul(score.Sub(mean)) }).Named("variance")
			factor := variance.Gt(leastVariance).Select(variance.Apply(ir.Rsqrt), 0).Named("factor")
			each(func(token, score tile.Val) {
				standard := b.Var("standard", score.Sub(mean).Mul(factor))
				b.If(query.Gt(0), func() { standard.Set(standard.Max(best.Word(token).AsFloat())) })
				best.At(token, 4).Store(0, standard.Val)
			})
		})
	})
}

// leastVariance is the least normal float. The hardware's inverse root takes anything less for zero.
const leastVariance = 0x1p-126
