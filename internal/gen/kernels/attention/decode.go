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
	queries, tables, segments tile.Val
	results                   partials
	tree                      tree
	heads, group, softcap     tile.Val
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
		d.tables = b.Param("tables", ir.Ptr, "is an i32 list of pages. Segments count its tokens from the start.")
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
		d.heads = kvHeads.Mul(d.group).Named("heads")

		headWarps := ceilDiv(d.group, b.Int(warpHeads)).Named("head_warps")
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
	page := b.Var("page_number", d.pageOf(s.cold.present().Select(s.cold.firstTile(), s.exact.firstTile())))
	d.prefetch(d.cold, s.cold)
	d.prefetch(d.exact, s.exact)
	b.AwaitEarlier()

	sets := make([]*headSet, d.Launch.HeadSets)
	for i := range sets {
		sets[i] = d.startSet(i, s.row)
	}
	b.If(s.cold.present(), func() {
		d.attendRun(sets, d.cold, s.cold, page.Val)
		page.Set(d.pageOf(s.exact.firstTile()))
	})
	b.If(s.exact.present(), func() { d.attendRun(sets, d.exact, s.exact, page.Val) })
	b.If(last, b.AdmitNext)
	for i, set := range sets {
		d.finishSet(i, set, s.slot)
	}
	d.climb(index)
}

func (d *decoder) pageOf(tileIndex tile.Val) tile.Val {
	return d.tables.Word(tileIndex.Div(d.exact.pageTiles))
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
		at := pages.find(d.tables, index).tile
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

// attendRun folds tokens into the sets. There must be some, and page holds the first.
func (d *decoder) attendRun(sets []*headSet, pages headPages, r tokenRange, page tile.Val) {
	b, exact, values := d.b, pages.pool == d.exact.pool, pages.values.whole()
	b.Note("The %s tiles.", pages.name)
	var queries []query
	var offsets [][]*tile.Var // by set and span: the weighted sum of the values' offsets
	for _, set := range sets {
		queries = append(queries, newQuery(set.query, pages.keys.parts))
		offsets = append(offsets, b.Vars("offsets", slices.Repeat([]tile.Val{b.Float(0)}, values.spans())))
	}
	d.eachTile(pages, page, r.firstTile(), r.lastTile(), func(i tile.Val, take func(*side) []tile.Val, spent func(*side)) {
		b.Note("Scores: keys times queries.")
		scores := pages.keys.score(queries, take(pages.keys))
		spent(pages.keys)
		start := i.Mul(kernel.TileTokens)
		d.capAndMask(scores, r.first.Sub(start), r.end.Sub(start), exact)
		d.raiseMaximum(sets, offsets, scores)

		packed := take(pages.values)
		if exact {
			packed = pages.values.clearFrom(r.end.Sub(start), packed)
		}
		d.accumulate(sets, offsets, scores, values, packed)
		spent(pages.values)
	})
	if values.Code == kernel.Affine {
		d.addOffsets(sets, offsets, values)
	}
}

// eachTile loops over tiles first to last. If there is room, a side's registers are
// reloaded for the next tile as soon as they are spent, which keeps enough bytes
// in flight: prefetching into L2 as well is slower.
func (d *decoder) eachTile(pages headPages, firstPage, first, last tile.Val, body func(i tile.Val, take func(*side) []tile.Val, spent func(*side))) {
	b := d.b
	last.Named("last")
	if pages.keys.words+pages.values.words > d.Launch.AheadWords {
		page := b.Var("tile_page", firstPage)
		b.For("tile", first, last.Add(1), 1, func(i tile.Val) {
			at := pages.tile(page.Val, i)
			page.Set(d.pageOf(i.Add(1).Min(last)))
			body(i, func(s *side) []tile.Val { return s.load(at) }, func(*side) {})
		})
		return
	}
	start := pages.tile(firstPage, first)
	held := map[*side][]*tile.Var{}
	for _, s := range []*side{pages.keys, pages.values} {
		held[s] = b.Vars(s.name+"s", s.load(start))
	}
	b.For("tile", first, last.Add(1), 1, func(i tile.Val) {
		more, next := i.Lt(last).Named("more"), pages.find(d.tables, i.Add(1).Min(last))
		body(i, func(s *side) []tile.Val { return tile.Values(held[s]) }, func(s *side) {
			b.If(more, func() { tile.Assign(held[s], s.load(next)) })
		})
	})
}

// capAndMask hides the tile's tokens before first and, if it can be cut short, from end on.
func (d *decoder) capAndMask(scores []pairScores, first, end tile.Val, short bool) {
	for i := range scores {
		for half, score := range capScores(d.b, d.softcap, scores[i][:]) {
			token := d.b.Group().Add(half * plan.PatchTokens)
			seen := token.Ge(first)
			if short {
				seen = seen.And(token.Lt(end))
			}
			scores[i][half] = seen.Select(score, math.Inf(-1)).Named("seen")
		}
	}
}

func (d *decoder) raiseMaximum(sets []*headSet, offsets [][]*tile.Var, scores []pairScores) {
	d.b.Note("Rescale only when a score leaves the maximum far behind.")
	for i, set := range sets {
		highest := scores[i][0].Max(scores[i][1]).Named("highest")
		d.b.If(highest.Sub(set.maximum).Gt(maximumSlack).Any(), func() {
			raised := highest.Highest(tile.AcrossGroups).Max(set.maximum).Named("raised")
			factor := exp2(set.maximum.Sub(raised)).Named("factor")
			set.maximum.Set(raised)
			scaleAll(slices.Concat(slices.Concat(set.output...), offsets[i], []*tile.Var{set.sum}), factor)
		})
	}
}

// accumulate multiplies levels alone: scales go into the weights, and offsets into sums of their own.
func (d *decoder) accumulate(sets []*headSet, offsetSums [][]*tile.Var, scores []pairScores, values *part, packed []tile.Val) {
	d.b.Note("Outputs: values times weights.")
	operands := make([][][2]tile.B, len(sets)) // by set, span and half
	for i, set := range sets {
		var weights [2]tile.Val
		for half, score := range scores[i] {
			weights[half] = exp2(score.Sub(set.maximum)).Named("weight")
			set.sum.Set(set.sum.Add(weights[half]))
		}
		for span, sum := range offsetSums[i] {
			scaled := weights
			scales, offsets := values.scaling(packed, span)
			for half, scale := range scales {
				scaled[half] = weights[half].Mul(scale)
			}
			for half, offset := range offsets {
				sum.Set(weights[half].Fma(offset, sum))
			}
			operands[i] = append(operands[i], d.weightOperands(values, values.half.Pack(scaled[0], scaled[1])))
		}
	}
	values.eachPatch(packed, func(half, channel int, operand tile.A) {
		for i, set := range sets {
			set.output[channel/plan.PatchChannels].AddProduct(operand, operands[i][values.span(channel)][half])
		}
	})
}

// foldedPatch reports whether an output patch has its two halves of the tokens in different groups.
func (d *decoder) foldedPatch(patch int) bool { return (patch+1)*plan.PatchChannels > d.HeadDim }

func (d *decoder) addOffsets(sets []*headSet, offsetSums [][]*tile.Var, values *part) {
	for i, set := range sets {
		var totals []tile.Val
		for _, sum := range offsetSums[i] {
			totals = append(totals, sum.Sum(tile.AcrossGroups))
		}
		for patch, acc := range set.output {
			total := totals[values.span(patch*plan.PatchChannels)]
			if d.foldedPatch(patch) {
				total = values.inFirstFold().Select(total, 0)
			}
			for _, out := range acc {
				out.Set(out.Add(total))
			}
		}
	}
}

// weightOperands turns a word with the weights of tokens g and g+8 for head t into
// the right operands of the tile's two halves.
func (d *decoder) weightOperands(values *part, word tile.Val) [2]tile.B {
	g := d.b.Group()
	even := g.Rem(2).Eq(0)
	operands := [2]tile.B{{Type: values.half}, {Type: values.half}}
	for w := range 2 {
		both := word.Shuffle(d.b.InGroup().Mul(2).Add(w).Mul(4).Add(g.Div(2)))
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
