package attention

import (
	"fmt"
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

const (
	// maximumSlack is how far, in powers of two, a score may pass the running
	// maximum before the sums are rescaled.
	maximumSlack = 6
	// smallBlockWarps is a warp for each of a multiprocessor's schedulers.
	smallBlockWarps = 4
	// briefTokens is the longest last segment that lets the next kernel in before it starts.
	briefTokens = 4 * kernel.TileTokens
	// A run starts by prefetching as many tiles as fit in prefetchBytes, or one.
	prefetchBytes, lineBytes = 9 << 10, 128
)

type decoder struct {
	b *tile.Builder
	*plan.Attention
	queries, segments     tile.Val
	results               partials
	tree                  tree
	heads, group, softcap tile.Val
	// The warp serves the query heads of kvHead from firstHead of the group on.
	kvHead, firstHead tile.Val
	exact, cold       headPages
}

// headSet is the running softmax of plan.SetHeads query heads.
type headSet struct {
	query        []tile.Val         // a word for every 16 channels
	output       []tile.Accumulator // by patch of channels
	maximum, sum *tile.Var
}

// decodeBlockWarps cuts a multiprocessor's warps into small blocks, which spread a short
// context wider and fit beside other kernels' blocks. But warps with lookups share one copy.
func decodeBlockWarps(a *plan.Attention) int {
	looksUp := func(f *kernel.Format, keys bool) bool {
		return slices.ContainsFunc(f.Parts(a.HeadDim), func(s kernel.Stretch) bool { return plan.LookupOf(s.Coding, keys) != nil })
	}
	if a.Launch.Warps%smallBlockWarps != 0 || looksUp(a.KeyFormat, true) || looksUp(a.ValueFormat, false) {
		return a.Launch.Warps
	}
	return smallBlockWarps
}

func buildDecode(a *plan.Attention) (*ir.Kernel, error) {
	warps, warpHeads := decodeBlockWarps(a), a.Launch.HeadSets*plan.SetHeads
	blocks := a.Launch.Warps / warps
	return tile.Build(ir.Kernel{
		Name:   a.Decode,
		Family: "decode",
		Doc: "Attends one query row to each segment of pages, straight from their packed form, and " +
			"leaves a partial result in the segment's slot. A worker is a warp for every warp_heads " +
			"query heads of every KV head; the grid holds the warps of all workers, and a multiprocessor " +
			"holds resident_blocks blocks.",
		Threads:   warps * ir.WarpLanes,
		MinBlocks: blocks,
		Constants: map[string]int{"warp_heads": warpHeads, "resident_blocks": blocks, "join_shift": joinShift},
	}, func(b *tile.Builder) {
		d := &decoder{b: b, Attention: a, queries: queriesParam(b)}
		exact, cold := exactParams(b, a), coldParams(b, a)
		tables := b.Param("tables", ir.Ptr, "is an i32 list of pages. Segments count its tokens from the start.")
		d.segments = b.Param("segments", ir.Ptr,
			"is i32 [segment][8]: row, slot, first and end cold token, first and end exact token, "+
				"the row's first slot and its number of slots. Cold tokens end with a tile.")
		shares := b.Param("shares", ir.Ptr, "is i32 [worker][2]: its first and end segment. Workers with none come last.")
		d.results = partialParams(b)
		workers := b.Param("workers", ir.I32, "is the number of workers.")
		kvHeads := kvHeadsParam(b)
		d.group = groupParam(b)
		d.softcap = softcapParam(b)
		d.tree = treeParams(b)
		picks := b.Param("picks", ir.Ptr, "is i32 [KV head][pick_step]: lists of pages, which take the place of tables for cold tokens.")
		pickStep := b.Param("pick_step", ir.I32, "is zero when there are no picks.")
		d.heads = kvHeads.Mul(d.group).Named("heads")

		headWarps := d.group.CeilDiv(b.Int(warpHeads)).Named("head_warps")
		// The shuffle shows the assembler that a warp never splits, so it keeps shared values in uniform registers.
		warp := b.BlockX().Mul(warps).Add(b.Warp().Shuffle(0))
		worker := warp.Div(headWarps).Div(kvHeads).Named("worker")
		d.kvHead = warp.Div(headWarps).Rem(kvHeads).Named("kv_head")
		d.firstHead = warp.Rem(headWarps).Mul(warpHeads).Named("first_head")
		share := shares.At(worker.Min(workers.Sub(1)), 8).Load(0, 2)
		end := worker.Lt(workers).Select(share[1], 0).Named("share_end")
		blockShare := shares.At(b.BlockX().Mul(warps).Div(headWarps).Div(kvHeads), 8).Load(0, 2)

		b.IfElse(blockShare[0].Lt(blockShare[1]), func() {
			stageLookups(b, cold, warps*ir.WarpLanes)
			d.exact, d.cold = exact.ofHead(d.kvHead, kvHeads), cold.ofHead(d.kvHead, kvHeads)
			coldTable := b.Var("cold_table", tables)
			b.If(pickStep.Ne(0), func() {
				b.Note("The kernel before makes the picks.")
				b.AwaitEarlier()
				coldTable.Set(picks.At(d.kvHead, pickStep.Mul(4)))
			})
			d.exact.table, d.cold.table = tables, coldTable.Val
			b.For("segment", share[0], end, 1, func(index tile.Val) { d.attendSegment(index, index.Add(1).Eq(end)) })
		}, func() {
			b.Note("An idle block makes room at once, unless all are idle: then one must keep later kernels in order.")
			b.If(b.BlockX().Eq(0), func() {
				b.AdmitNext()
				b.AwaitEarlier()
			})
		})
	})
}

// tokenRange is the tokens of tables from first to end-1.
type tokenRange struct{ first, end tile.Val }

func (r tokenRange) present() tile.Val   { return r.first.Lt(r.end) }
func (r tokenRange) count() tile.Val     { return r.end.Sub(r.first) }
func (r tokenRange) firstTile() tile.Val { return r.first.Div(kernel.TileTokens) }
func (r tokenRange) lastTile() tile.Val  { return r.end.Sub(1).Div(kernel.TileTokens) }

type segment struct {
	row, slot, rowSlot, rowSlots tile.Val
	cold, exact                  tokenRange
}

func (d *decoder) segment(index tile.Val) segment {
	s := record(d.segments, index, "row", "slot", "cold_first", "cold_end", "exact_first", "exact_end", "row_slot", "row_slots")
	return segment{row: s[0], slot: s[1], cold: tokenRange{s[2], s[3]}, exact: tokenRange{s[4], s[5]}, rowSlot: s[6], rowSlots: s[7]}
}

// attendSegment admits the next kernel only near the worker's end. Any sooner, that
// kernel's blocks would crowd onto the first multiprocessors to fall free.
func (d *decoder) attendSegment(index, last tile.Val) {
	b, s := d.b, d.segment(index)
	b.If(last.And(s.cold.count().Add(s.exact.count()).Le(briefTokens)), b.AdmitNext)
	table := b.Var("first_table", d.exact.table)
	b.If(s.cold.present(), func() { table.Set(d.cold.table) })
	page := b.Var("page_number", table.Word(s.cold.present().Select(s.cold.firstTile(), s.exact.firstTile()).Div(d.exact.pageTiles)))
	d.prefetch(d.cold, s.cold)
	d.prefetch(d.exact, s.exact)
	b.AwaitEarlier()

	sets := make([]*headSet, d.Launch.HeadSets)
	for i := range sets {
		sets[i] = d.startSet(i, s.row)
	}
	b.If(s.cold.present(), func() {
		d.attendRun(sets, d.cold, s.cold, page.Val)
		page.Set(d.exact.pageOf(s.exact.firstTile()))
	})
	b.If(s.exact.present(), func() { d.attendRun(sets, d.exact, s.exact, page.Val) })
	b.If(last, b.AdmitNext)
	for i, set := range sets {
		d.finishSet(i, set, s.slot)
	}
	d.climb(index)
}

// prefetch brings a run's first tiles into L2, which needs no wait for earlier kernels.
func (d *decoder) prefetch(pages headPages, r tokenRange) {
	b, lanes := d.b, ir.WarpLanes
	for lanes > 1 && 2*ir.WarpLanes/lanes*pages.tileBytes <= prefetchBytes {
		lanes /= 2
	}
	index := r.firstTile().Add(b.Lane().Div(lanes))
	b.If(index.Mul(kernel.TileTokens).Lt(r.end), func() {
		b.Note("Prefetch the first %s tiles.", pages.name)
		at := pages.find(pages.table, index).tile
		b.For("line", b.Lane().Rem(lanes).Mul(lineBytes), pages.tileBytes, lanes*lineBytes, func(offset tile.Val) { at.Offset(offset).Prefetch(0) })
	})
}

// head returns the index among all heads of head h of a set, and whether the group has it.
func (d *decoder) head(set int, h tile.Val) (index, exists tile.Val) {
	inGroup := d.firstHead.Add(h).Add(set * plan.SetHeads)
	return d.kvHead.Mul(d.group).Add(inGroup.Min(d.group.Sub(1))), inGroup.Lt(d.group)
}

func (d *decoder) startSet(i int, row tile.Val) *headSet {
	b, patches := d.b, (d.HeadDim-1)/plan.PatchChannels+1
	set := &headSet{
		output:  b.Accumulators(fmt.Sprintf("out%d_", i), patches),
		maximum: b.Var("maximum", b.Float(lowest)),
		sum:     b.Var("sum", b.Float(0)),
	}
	b.Note("Column g of the query is head g/2, channel pairs of parity g%%2.")
	head, _ := d.head(i, b.Group().Div(2))
	_, channel := d.exact.keys.whole().shift(0)
	address := d.queries.At(row.Mul(d.heads).Add(head), 2*d.HeadDim).At(channel.Add(b.Group().Rem(2).Mul(2)), 2).Named("query")
	for first := 0; first < d.HeadDim; first += kernel.BlockChannels {
		set.query = append(set.query, address.Load(2*first, 1)[0])
	}
	tile.Named("q", set.query)
	return set
}

func (d *decoder) finishSet(i int, set *headSet, slot tile.Val) {
	b := d.b
	b.Note("Leave the partial result.")
	sum := set.sum.Sum(tile.AcrossGroups)
	if last := len(set.output) - 1; d.foldedPatch(last) {
		for _, out := range set.output[last] {
			out.Set(out.Add(out.ShuffleXor(ir.WarpLanes / 2)))
		}
	}
	head, exists := d.head(i, b.InGroup())
	b.If(exists, func() {
		result := slot.Mul(d.heads).Add(head).Named("result")
		address := d.results.outputs.At(result, 4*d.HeadDim).At(b.Group(), 4*plan.QuadChannels)
		for patch, acc := range set.output {
			store := func() { address.Store(4*patch*plan.PatchChannels, tile.Values(acc)...) }
			if d.foldedPatch(patch) {
				b.If(d.exact.values.whole().inFirstFold(), store)
			} else {
				store()
			}
		}
		b.If(b.Group().Eq(0), func() { d.results.stats.At(result, 8).Store(0, set.maximum.Val, sum) })
	})
}
