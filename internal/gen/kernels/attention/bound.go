package attention

import (
	"math/bits"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// No key of a page scores more than the positive channels of a query times the page's maxima,
// plus the negative ones times its minima. That is linear in those two parts, so the sum over
// a group of queries is one product of a vector of weights with the summary's bytes.
//
// Adjacent teams take adjacent KV heads of the same pages, whose summaries are one run of
// memory. With a block for each KV head, the kernel takes half as long again.

const (
	boundWarps, boundBlocks = 4, 5
	// boundWords is how many words of summaries a lane has in flight.
	boundWords = 32
	// byteFloat is 2^15, in which the second byte counts ones.
	byteFloat = 0x47000000
)

func buildBound(a *plan.Attention) (*ir.Kernel, error) {
	lanes, size := a.Sparse.SummaryLanes, kernel.SummaryBytes(a.HeadDim)
	teams, batch := boundWarps*ir.WarpLanes/lanes, 1<<min(max(bits.Len(uint(boundWords*2*lanes/a.HeadDim))-1, 0), 2)
	return tile.Build(ir.Kernel{
		Name:   a.Sparse.Bound,
		Family: "bound",
		Doc: "Scores pages by their summaries: the sum, over a KV head's queries, of the most that a key could score. " +
			"One KV head of a task takes a team, a block has block_teams, and a multiprocessor holds resident_blocks.",
		Threads:   boundWarps * ir.WarpLanes,
		MinBlocks: boundBlocks,
		Constants: map[string]int{"block_teams": teams, "resident_blocks": boundBlocks},
	}, func(b *tile.Builder) {
		queries, summaries := queriesParam(b), summariesParam(b)
		tables := b.Param("tables", ir.Ptr, "is an i32 list of pages.")
		tasks := b.Param("tasks", ir.Ptr, "is i32 [task][4]: a row, its first page in tables, the number of pages, "+
			"and the first of their scores, a multiple of 4. Those with no pages come last.")
		taskCount := b.Param("task_count", ir.I32, "is the number of tasks.")
		scores := b.Param("scores", ir.Ptr, "is f32 [KV head][score_step]. A task's are written in whole fours.")
		step := b.Param("score_step", ir.I32, "is a multiple of 4.")
		kvHeads, group := kvHeadsParam(b), groupParam(b)

		t := keyTeam(b, a)
		unit := b.BlockX().Mul(teams).Add(t.index()).Named("unit")
		kvHead, index := unit.Rem(kvHeads).Named("kv_head"), unit.Div(kvHeads).Named("index")
		task := tasks.At(index.Min(taskCount.Sub(1)), 16).Load(0, 4)
		own := index.Lt(taskCount).Select(task[2], 0).Named("own_pages")
		b.Note("An idle team follows the warp's first, since every lane must join the shuffles.")
		for i := range task {
			task[i] = own.Gt(0).Select(task[i], task[i].Shuffle(0))
		}
		most := own.Highest(tile.WholeWarp &^ tile.Lanes(lanes-1)).Named("most_pages")

		b.If(most.Gt(0), func() {
			pagesFrom := func(first tile.Val) (pages []tile.Val) {
				for i := range batch {
					pages = append(pages, tables.Word(task[1].Add(first.Add(i).Min(task[2].Sub(1)))))
				}
				return pages
			}
			summaryOf := func(page *tile.Var) tile.Val {
				return summaries.At(kvHead, size).At(page, kvHeads.Mul(size)).Named("summary")
			}
			pages := b.Vars("page", pagesFrom(b.Int(0)))
			for _, page := range pages {
				summaryOf(page).At(t.member(), 2*a.HeadDim/lanes).Prefetch(0)
			}
			b.AwaitEarlier()

			weights := t.groupWeights(a.KeyFormat, queries.At(task[0].Mul(kvHeads).Add(kvHead).Mul(group), 2*a.HeadDim), group)
			out := scores.At(kvHead, step.Mul(4)).At(task[3], 4).Named("out")
			b.For("first", 0, most, batch, func(first tile.Val) {
				codes, bounds := make([][]tile.Val, batch), make([]tile.Val, batch)
				for i, page := range pages {
					t.eachRun(summaryOf(page), func(at tile.Val, offset, words int) { codes[i] = append(codes[i], at.Stream(offset, words)...) })
					bounds[i] = summaryOf(page).Stream(2*a.HeadDim, 1)[0].AsFloat()
				}
				tile.Assign(pages, pagesFrom(first.Add(batch)))
				for i, scale := range bounds {
					bounds[i] = weights.times(codes[i]).Sum(tile.Lanes(lanes - 1)).Mul(scale)
				}
				b.If(first.Lt(own).And(t.member().Eq(0)), func() { out.At(first, 4).Store(0, bounds...) })
			})
		})
		b.If(b.BlockX().Eq(0), b.AwaitEarlier)
	})
}

// weights multiply a lane's bytes: its maxima, then its minima.
type weights struct {
	each []tile.Val
	// start takes away what the bytes' bias adds.
	start tile.Val
}

func (w weights) times(words []tile.Val) tile.Val {
	sum := w.start
	for i, weight := range w.each {
		sum = words[i/4].Prmt(byteFloat, 0x7404+i%4<<4).AsFloat().Fma(weight, sum)
	}
	return sum
}

func (t team) groupWeights(keys *kernel.Format, queries, group tile.Val) weights {
	b := t.b
	b.Note("Add up the positive channels of the queries, and the negative ones.")
	positive, negative := b.Vars("positive", t.zeros()), b.Vars("negative", t.zeros())
	b.For("head", 0, group, 1, func(head tile.Val) {
		for i, x := range t.unrotate(t.loadHalves(queries.At(head, 2*t.headDim), halfOf(keys.ExactCode())), keys) {
			positive[i].Set(positive[i].Add(x.Max(0)))
			negative[i].Set(negative[i].Add(x.Min(0)))
		}
	})
	each, total := tile.Values(slices.Concat(positive, negative)), b.Float(0)
	for _, weight := range each {
		total = total.Add(weight)
	}
	return weights{each: each, start: total.Mul(-(1<<15 + kernel.SummaryZero)).Named("start")}
}
