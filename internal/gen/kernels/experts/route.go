package experts

import (
	"math"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// The bits of the routing parameter.
const (
	sigmoidFlag = 1 << iota
	biasFlag
)

const (
	// lowest is the key of a NaN. It is above that of an expert who may not be picked.
	lowest = -math.MaxFloat32
	// tripKeys is the number of keys that a thread compares its own with at a time.
	tripKeys = 32
)

// chooser picks one row's experts with a whole block. A thread counts the experts that beat its
// own, which takes no round for each choice. The keys have a total order whatever the logits are,
// so a row always gets so many different experts.
type chooser struct {
	*tile.Builder
	logits, bias, picks, scores                  tile.Val
	count, chosen, groups, groupsChosen, routing tile.Val
	threads                                      int
	// These are lists in shared memory.
	staged, keys, winners int
}

func newChooser(b *tile.Builder, threads int) *chooser {
	return &chooser{
		Builder: b, threads: threads,
		picks:        b.Param("picks", ir.Ptr, "receives "+picksDoc),
		scores:       b.Param("scores", ir.Ptr, "receives "+scoresDoc),
		logits:       b.Param("logits", ir.Ptr, "is the router's results, f32 [rows][experts, rounded up to 4]"),
		bias:         b.Param("choice_bias", ir.Ptr, "is added to the scores for the choice alone, f32 [experts]"),
		count:        b.Param("experts", ir.I32, "is the number of experts"),
		chosen:       chosenParam(b),
		groups:       b.Param("groups", ir.I32, "is the number of equal groups of experts, if above 1"),
		groupsChosen: b.Param("groups_chosen", ir.I32, "is the number of groups that a row may pick from"),
		routing:      b.Param("routing", ir.I32, "adds 1 to score by a sigmoid and not a softmax, and 2 to add choice_bias"),
		staged:       b.Shared(4 * mostExperts), keys: b.Shared(4 * mostExperts), winners: b.Shared(8 * mostChosen),
	}
}

func route() program {
	const threads = 128
	head := ir.Kernel{
		Name: "experts_route", Family: "experts_route", Threads: threads,
		Doc:       "Picks each row's experts. The grid is (rows).",
		Constants: map[string]int{"most_experts": mostExperts, "most_chosen": mostChosen},
	}
	return program{head, func(b *tile.Builder) {
		c := newChooser(b, threads)
		live := b.Param("live", ir.Ptr, "is the number of rows before the padding, i32, which no kernel writes")
		row, choice := b.BlockX().Named("row"), b.Thread()
		padding := row.Ge(live.Word(0)).Named("padding")
		b.AdmitNext()
		c.choose(row)
		b.If(choice.Lt(c.chosen), func() {
			expert, score := c.winner(choice)
			c.publish(row.Mul(c.chosen).Add(choice), padding.Select(b.Int(none), expert), score)
		})
	}}
}

func (c *chooser) has(flag int) tile.Val { return c.routing.And(flag).Ne(0) }

// each shares out the places of a list, padded to whole trips.
func (c *chooser) each(length tile.Val, body func(index tile.Val)) {
	c.For("index", c.Thread(), length.CeilDiv(tripKeys).Mul(tripKeys), c.threads, body)
}

// choose awaits the earlier kernels, and ends with a barrier.
func (c *chooser) choose(row tile.Val) {
	c.each(c.count, func(expert tile.Val) {
		bias := c.Var("bias", c.Float(0))
		c.If(c.has(biasFlag).And(expert.Lt(c.count)), func() { bias.Set(c.bias.Word(expert).AsFloat()) })
		expert.Mul(4).Store(c.keys, bias.Val)
	})
	c.AwaitEarlier()
	logits := c.logits.At(row, c.count.CeilDiv(4).Mul(16))
	c.For("expert", c.Thread().Mul(4), c.count, 4*c.threads, func(expert tile.Val) {
		expert.Mul(4).Store(c.staged, logits.At(expert, 4).Load(0, 4)...)
	})
	c.Barrier()
	score := c.scorer()
	c.each(c.count, func(expert tile.Val) {
		key := score(expert.Min(c.count.Sub(1))).Add(loadFloat(expert, c.keys)).Max(lowest)
		expert.Mul(4).Store(c.keys, expert.Lt(c.count).Select(key, math.Inf(-1)))
	})
	c.Barrier()
	c.If(c.groups.Gt(1), c.dropGroups)
	c.For("expert", c.Thread(), c.count, c.threads, func(expert tile.Val) {
		rank := c.rank(c.keys, c.count, expert)
		c.If(rank.Lt(c.chosen), func() { rank.Mul(8).Store(c.winners, expert, score(expert)) })
	})
	c.Barrier()
}

// scorer returns what scores an expert. Every warp sums the softmax for itself.
func (c *chooser) scorer() func(expert tile.Val) tile.Val {
	exp := func(x tile.Val) tile.Val { return x.Mul(math.Log2E).Apply(ir.Exp2) }
	peak, mass := c.Var("peak", c.Float(lowest)), c.Var("mass", c.Float(0))
	c.If(c.has(sigmoidFlag).Not(), func() {
		c.For("expert", c.Lane(), c.count, ir.WarpLanes, func(expert tile.Val) { peak.Set(peak.Max(loadFloat(expert, c.staged))) })
		peak.Set(peak.Highest(tile.WholeWarp))
		c.For("expert", c.Lane(), c.count, ir.WarpLanes, func(expert tile.Val) { mass.Set(mass.Add(exp(loadFloat(expert, c.staged).Sub(peak)))) })
		mass.Set(mass.Sum(tile.WholeWarp))
	})
	return func(expert tile.Val) tile.Val {
		logit := loadFloat(expert, c.staged)
		return c.has(sigmoidFlag).Select(exp(logit.Neg()).Add(1).Apply(ir.Rcp), exp(logit.Sub(peak)).Mul(mass.Apply(ir.Rcp))).Named("score")
	}
}

// dropGroups puts the experts outside the best groups last.
func (c *chooser) dropGroups() {
	merits, size := c.Shared(4*mostExperts), c.count.Div(c.groups).Named("size")
	c.each(c.groups, func(group tile.Val) {
		best, second := c.Var("best", c.Float(math.Inf(-1))), c.Var("second", c.Float(math.Inf(-1)))
		c.For("expert", group.Mul(size), group.Add(1).Min(c.groups).Mul(size), 1, func(expert tile.Val) {
			key := loadFloat(expert, c.keys)
			second.Set(second.Max(key.Min(best)))
			best.Set(best.Max(key))
		})
		group.Mul(4).Store(merits, best.Add(second).Max(math.Inf(-1)))
	})
	c.Barrier()
	c.For("expert", c.Thread(), c.count, c.threads, func(expert tile.Val) {
		c.If(c.rank(merits, c.groups, expert.Div(size)).Ge(c.groupsChosen), func() { expert.Mul(4).Store(c.keys, c.Float(math.Inf(-1))) })
	})
	c.Barrier()
}

// rank counts the keys of a list that are higher than one of them, or equal and earlier.
func (c *chooser) rank(list int, length, index tile.Val) tile.Val {
	own, rank := loadFloat(index, list), c.Var("rank", c.Int(0))
	c.For("first", 0, length, tripKeys, func(first tile.Val) {
		earlier := index.Sub(first)
		for i := 0; i < tripKeys; i += 4 {
			for j, key := range tile.Floats(first.Mul(4).Load(list+4*i, 4)) {
				rank.Set(rank.Add(key.Gt(own).Or(key.Ge(own).And(earlier.Gt(i+j))).Select(c.Int(1), 0)))
			}
		}
	})
	return rank.Val
}

func (c *chooser) winner(choice tile.Val) (expert, score tile.Val) {
	words := choice.Mul(8).Load(c.winners, 2)
	return words[0].Named("expert"), words[1].AsFloat()
}

func (c *chooser) publish(pair, expert, score tile.Val) {
	c.picks.At(pair, 4).Store(0, expert)
	c.scores.At(pair, 4).Store(0, score)
}
