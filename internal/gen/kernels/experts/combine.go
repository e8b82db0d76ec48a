package experts

import (
	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// The bits of the weighting parameter.
const (
	normalizeFlag = 1 << iota
	scalesFlag
)

// combiner adds a row's pairs in the order of their choice, so results repeat bit for bit.
type combiner struct {
	dense.Finisher
	results, picks, scores, scales tile.Val
	chosen, weighting, scale       tile.Val
	held                           held
}

func combine() program {
	const threads = 128
	head := ir.Kernel{
		Name: "experts_combine", Family: "experts_combine", Threads: threads,
		Doc:       "Adds the weighted results of each row's held experts, and applies a matmul's epilogue. The grid is (rows, tiles of outputs).",
		Constants: map[string]int{"tile_outputs": 4 * threads},
	}
	return program{head, func(b *tile.Builder) {
		c := &combiner{
			Finisher:  dense.NewFinisher(b, threads),
			results:   b.Param("results", ir.Ptr, "is f32 [pairs][outputs]; those of pairs with no expert here are read and dropped"),
			picks:     b.Param("picks", ir.Ptr, "is "+picksDoc),
			scores:    b.Param("scores", ir.Ptr, "is "+scoresDoc),
			scales:    b.Param("scales", ir.Ptr, "multiplies each expert's weight, f32 [experts]"),
			chosen:    chosenParam(b),
			weighting: b.Param("weighting", ir.I32, "adds 1 to divide a row's scores by their sum, and 2 to use scales"),
			scale:     b.Param("scale", ir.F32, "multiplies every weight"),
			held:      heldParams(b),
		}
		c.Finish(c.sum)
	}}
}

// sum loads the first results along with the routing, so that both take one trip to memory.
func (c *combiner) sum() []tile.Val {
	const together = 8
	firstPair, last := c.Row.Mul(c.chosen).Named("first_pair"), c.chosen.Sub(1)
	pair := firstPair.Add(c.Lane().Min(last))
	expert, score := c.picks.Word(pair).Named("expert"), c.scores.Word(pair).AsFloat().Named("score")
	sums := c.EqualVars("sum", 4, c.Float(0))
	c.For("first", 0, c.chosen, together, func(first tile.Val) {
		var terms [together][]tile.Val
		for i := range terms {
			result := c.results.At(firstPair.Add(first.Add(i).Min(last)), c.Outputs.Mul(4))
			terms[i] = tile.Floats(result.At(c.Output.Min(c.Outputs.Sub(4)), 4).Load(0, 4))
		}
		weights := c.weight(expert, score)
		for i, term := range terms {
			weight := weights.Shuffle(first.Add(i))
			for j, sum := range sums {
				sum.Set(weight.Eq(0).Select(sum.Val, term[j].Fma(weight, sum)))
			}
		}
	})
	return tile.Values(sums)
}

// weight returns that of the lane's choice, or zero if its result is to be dropped.
func (c *combiner) weight(expert, score tile.Val) tile.Val {
	// tiny keeps scores that are all zero from becoming NaN.
	const tiny = 1e-20
	picked := c.Lane().Lt(c.chosen)
	total := picked.Select(score, 0).Sum(mostChosen - 1).Add(tiny)
	weight := c.Var("weight", c.weighting.And(normalizeFlag).Ne(0).Select(score.Mul(total.Apply(ir.Rcp)), score).Mul(c.scale))
	c.If(c.weighting.And(scalesFlag).Ne(0), func() { weight.Set(weight.Mul(c.scales.Word(expert.Max(0)).AsFloat())) })
	return picked.And(c.held.place(expert).Ne(none)).Select(weight.Val, 0)
}
