package attention

import (
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// Decode puts the page on the left of both products and gives each query head
// two columns on the right, so that a word of two channels of one token is an
// operand as it stands:
//
//   - Scores. Rows g and g+8 are alternate channel pairs of token g, and a head's
//     two columns hold the matching pairs of its query. The score is c0 + c3.
//   - Outputs. A row is a channel pair, and the sum runs over (token, parity). A
//     head's even column has weights (p, 0) and its odd column (0, p).
//
// Either way, the lane at place t of its group ends up with head t.

// maximumSlack is how far, in powers of two, a score may pass the running
// maximum before the sums are rescaled.
const maximumSlack = 6

type decoder struct {
	b *tile.Builder
	*plan.Attention
	queries, tables, segments tile.Val
	results                   partials
	heads, group              tile.Val
	// The warp serves the query heads of kvHead from firstHead of the group on.
	kvHead, firstHead tile.Val
	exact, cold       headPages
}

// headSet is the running softmax of plan.SetHeads query heads.
type headSet struct {
	query        []tile.B           // by patch of channels
	output       []tile.Accumulator // by patch of channels
	maximum, sum *tile.Var
}

func buildDecode(a *plan.Attention) (*ir.Kernel, error) {
	warps, warpHeads := a.Launch.Warps, a.Launch.HeadSets*plan.SetHeads
	return tile.Build(ir.Kernel{
		Name:   a.Decode,
		Family: "decode",
		Doc: "Attends one query row to each segment of pages, straight from their packed form, and " +
			"leaves a partial result in the segment's slot. A worker is a warp for every warp_heads " +
			"query heads of every KV head; the grid holds the warps of all workers.",
		Threads:   warps * ir.WarpLanes,
		Constants: map[string]int{"warp_heads": warpHeads},
	}, func(b *tile.Builder) {
		d := &decoder{b: b, Attention: a, queries: queriesParam(b)}
		exact, cold := poolParams(b, a, "exact", &a.Exact), poolParams(b, a, "cold", a.Cold)
		d.tables = b.Param("tables", ir.Ptr, "is an i32 list of pages. Segments count its tiles from the start.")
		d.segments = b.Param("segments", ir.Ptr,
			"is i32 [segment][8]: row, slot, first and end cold tile, first and end exact tile, tokens in the last exact tile.")
		shares := b.Param("shares", ir.Ptr, "is i32 [worker][2]: its first and end segment.")
		d.results = partialParams(b)
		workers := b.Param("workers", ir.I32, "is the number of workers.")
		kvHeads := kvHeadsParam(b)
		d.group = groupParam(b)
		d.heads = kvHeads.Mul(d.group).Named("heads")

		headWarps := ceilDiv(d.group, b.Int(warpHeads)).Named("head_warps")
		warp := b.BlockX().Mul(warps).Add(b.Warp())
		worker := warp.Div(headWarps).Div(kvHeads).Named("worker")
		d.kvHead = warp.Div(headWarps).Rem(kvHeads).Named("kv_head")
		d.firstHead = warp.Rem(headWarps).Mul(warpHeads).Named("first_head")
		share := shares.At(worker.Min(workers.Sub(1)), 8).Load(0, 2)

		stageLookups(b, a, cold, warps*ir.WarpLanes)
		d.exact, d.cold = exact.ofHead(d.kvHead, kvHeads), cold.ofHead(d.kvHead, kvHeads)
		b.For("segment", share[0], worker.Lt(workers).Select(share[1], 0), 1, d.attendSegment)
	})
}

func (d *decoder) attendSegment(index tile.Val) {
	s := record(d.segments, index, "row", "slot", "cold_first", "cold_end", "exact_first", "exact_end", "last_tokens")
	row, slot, lastTokens := s[0], s[1], s[6]
	sets := make([]*headSet, d.Launch.HeadSets)
	for i := range sets {
		sets[i] = d.startSet(i, row)
	}
	if d.Cold != nil {
		d.attendRun(sets, d.cold, s[2], s[3], nil)
	}
	d.attendRun(sets, d.exact, s[4], s[5], &lastTokens)
	for i, set := range sets {
		d.finishSet(i, set, slot)
	}
}

// head returns the index among all heads of head h of a set, and whether the group has it.
func (d *decoder) head(set int, h tile.Val) (index, exists tile.Val) {
	inGroup := d.firstHead.Add(h).Add(set * plan.SetHeads)
	return d.kvHead.Mul(d.group).Add(inGroup.Min(d.group.Sub(1))), inGroup.Lt(d.group)
}

func (d *decoder) startSet(i int, row tile.Val) *headSet {
	b, patches := d.b, d.HeadDim/plan.PatchChannels
	set := &headSet{
		output:  b.Accumulators(fmt.Sprintf("out%d_", i), patches),
		maximum: b.Var("maximum", b.Float(lowest)),
		sum:     b.Var("sum", b.Float(0)),
	}
	b.Note("Column g of the query is head g/2, channel pairs of parity g%%2.")
	head, _ := d.head(i, b.Group().Div(2))
	keys := d.exact.keys
	address := d.queries.At(row.Mul(d.heads).Add(head), 2*d.HeadDim).
		At(keys.channel(0).Add(b.Group().Rem(2).Mul(2)), 2).Named("query")
	for patch := range patches {
		operand := tile.B{Type: keys.half()}
		for w := range operand.Words {
			operand.Words[w] = address.Load(2*keys.Quads[2*patch+w].Channel, 1)[0].Named("q%d", 2*patch+w)
		}
		set.query = append(set.query, operand)
	}
	return set
}

// attendRun folds tiles first to end-1 into the sets. A side's registers are
// reloaded for the next tile as soon as they are spent, which keeps enough bytes
// in flight: prefetching into L2 as well is slower. lastTokens is nil when every
// tile is full.
func (d *decoder) attendRun(sets []*headSet, pages headPages, first, end tile.Val, lastTokens *tile.Val) {
	b := d.b
	b.If(first.Lt(end), func() {
		b.Note("The %s tiles.", pages.name)
		start := pages.find(d.tables, first).Named("start")
		keys, values := b.Vars("keys", pages.keys.load(start)), b.Vars("values", pages.values.load(start))
		last := end.Sub(1).Named("last")
		b.For("tile", first, end, 1, func(i tile.Val) {
			more := i.Lt(last).Named("more")
			next := pages.find(d.tables, i.Add(1).Min(last)).Named("next")

			scores := d.score(sets, pages.keys, tile.Values(keys))
			b.If(more, func() { tile.Assign(keys, pages.keys.load(next)) })
			packed := tile.Values(values)
			if lastTokens != nil {
				tokens := more.Select(b.Int(kernel.TileTokens), *lastTokens).Named("tokens")
				d.maskFrom(tokens, scores)
				packed = pages.values.clearFrom(tokens, packed)
			}
			d.raiseMaximum(sets, scores)
			d.accumulate(sets, scores, pages.values, packed)
			b.If(more, func() { tile.Assign(values, pages.values.load(next)) })
		})
	})
}

// eachPatch expands a side patch by patch. half is 0 for tokens 0 to 7, and 1 for the rest.
func eachPatch(s side, packed []tile.Val, use func(half, channels int, operand tile.A)) {
	for i := 0; i < len(s.Quads); i += 2 {
		x, y := s.expand(packed, i), s.expand(packed, i+1)
		use(s.Quads[i].Token/plan.PatchTokens, s.Quads[i].Channel/plan.PatchChannels,
			tile.A{Type: s.half(), Words: [4]tile.Val{x[0], x[1], y[0], y[1]}})
	}
}

// score returns, for each set, the scores of tokens g and g+8 for head t.
func (d *decoder) score(sets []*headSet, keys side, packed []tile.Val) [][2]tile.Val {
	d.b.Note("Scores: keys times queries.")
	products := slices.Repeat([][2]tile.C{{d.b.Zero(), d.b.Zero()}}, len(sets))
	eachPatch(keys, packed, func(half, channels int, operand tile.A) {
		for i, set := range sets {
			products[i][half] = tile.Mma(operand, set.query[channels], products[i][half])
		}
	})
	scores := make([][2]tile.Val, len(sets))
	for i := range sets {
		for half, scale := range keys.scales(packed) {
			c := products[i][half]
			scores[i][half] = c[0].Add(c[3]).Mul(scale).Named("score")
		}
	}
	return scores
}

func (d *decoder) maskFrom(tokens tile.Val, scores [][2]tile.Val) {
	for i := range scores {
		for half, score := range scores[i] {
			scores[i][half] = d.b.Group().Add(half*plan.PatchTokens).Lt(tokens).Select(score, math.Inf(-1))
		}
	}
}

func (d *decoder) raiseMaximum(sets []*headSet, scores [][2]tile.Val) {
	d.b.Note("Rescale only when a score leaves the maximum far behind.")
	for i, set := range sets {
		highest := scores[i][0].Max(scores[i][1]).Named("highest")
		d.b.If(highest.Sub(set.maximum).Gt(maximumSlack).Any(), func() {
			raised := highest.Highest(tile.AcrossGroups).Max(set.maximum).Named("raised")
			factor := exp2(set.maximum.Sub(raised)).Named("factor")
			set.maximum.Set(raised)
			scaleAll(append(slices.Concat(set.output...), set.sum), factor)
		})
	}
}

func (d *decoder) accumulate(sets []*headSet, scores [][2]tile.Val, values side, packed []tile.Val) {
	d.b.Note("Outputs: values times weights.")
	weights := make([][2]tile.B, len(sets))
	for i, set := range sets {
		var p [2]tile.Val
		for half, scale := range values.scales(packed) {
			weight := exp2(scores[i][half].Sub(set.maximum)).Named("weight")
			set.sum.Set(set.sum.Add(weight))
			p[half] = weight.Mul(scale)
		}
		weights[i] = d.weightOperands(values, values.half().Pack(p[0], p[1]))
	}
	eachPatch(values, packed, func(half, channels int, operand tile.A) {
		for i, set := range sets {
			set.output[channels].AddProduct(operand, weights[i][half])
		}
	})
}

// weightOperands turns a word with the weights of tokens g and g+8 for head t into
// the right operands of the tile's two halves.
func (d *decoder) weightOperands(values side, word tile.Val) [2]tile.B {
	g := d.b.Group()
	even := g.Rem(2).Eq(0)
	operands := [2]tile.B{{Type: values.half()}, {Type: values.half()}}
	for w := range 2 {
		both := word.Shuffle(values.token(w).Mul(4).Add(g.Div(2)))
		// Byte 4 is zero, so these give (p, 0) in even columns and (0, p) in odd ones.
		operands[0].Words[w] = both.Prmt(0, even.Select(d.b.Int(0x4410), 0x1044))
		operands[1].Words[w] = both.Prmt(0, even.Select(d.b.Int(0x4432), 0x3244))
	}
	return operands
}

func (d *decoder) finishSet(i int, set *headSet, slot tile.Val) {
	b := d.b
	b.Note("Leave the partial result.")
	sum := set.sum.Sum(tile.AcrossGroups)
	head, exists := d.head(i, b.InGroup())
	b.If(exists, func() {
		result := slot.Mul(d.heads).Add(head).Named("result")
		address := d.results.outputs.At(result, 4*d.HeadDim).At(d.exact.values.channel(0), 4)
		for patch, acc := range set.output {
			address.Store(4*patch*plan.PatchChannels, tile.Values(acc)...)
		}
		b.If(b.Group().Eq(0), func() { d.results.stats.At(result, 8).Store(0, set.maximum.Val, sum) })
	})
}
