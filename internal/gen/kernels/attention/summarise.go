package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

func keyTeam(b *tile.Builder, a *plan.Attention) team {
	return team{b, a.Sparse.SummaryLanes, a.HeadDim}
}

// eachRun visits the lane's words of a summary, in order.
func (t team) eachRun(summary tile.Val, visit func(at tile.Val, offset, words int)) {
	quads := t.headDim / t.lanes / plan.QuadChannels
	words := min(quads&-quads, 4)
	for first := 0; first < 2*quads; first += words {
		visit(summary.At(t.member(), 4*words), 4*first*t.lanes, words)
	}
}

// loadKey reads a token of an exact page, and undoes the rotation.
func (t team) loadKey(a *plan.Attention, pages headPages, page, token tile.Val) (x []tile.Val) {
	p := pages.keys.whole()
	t.eachSlot(pages.tile(page, token.Div(kernel.TileTokens)).tile, p, token, func(_ int, slot tile.Val, offset int) {
		x = append(x, p.half.Widen(slot.Load(offset, 2))...)
	})
	return t.unrotate(x, a.KeyFormat)
}

func buildSummarise(a *plan.Attention) (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name:   a.Sparse.Summarise,
		Family: "summarise",
		Doc: "Records the range of each channel of a full exact page's keys. One KV head's page takes a warp, and a block has " +
			"block_warps. The grid is (blocks for all jobs and KV heads, layers).",
		Threads:   jobWarps * ir.WarpLanes,
		Constants: map[string]int{"block_warps": jobWarps},
	}, func(b *tile.Builder) {
		exact, summaries := exactParams(b, a), summariesParam(b)
		layer := func(first tile.Val, name string) tile.Val {
			return first.Offset(b.BlockY().Apply(ir.Widen).Mul(b.Param(name+"_layer_bytes", ir.I64, "is the distance between layers.")))
		}
		exact.base, summaries = layer(exact.base, "exact"), layer(summaries, "summary")
		jobs := b.Param("jobs", ir.Ptr, "is i32 [job][2]: an exact page and the page of its summary, or -1 twice for no job.")
		count := b.Param("job_count", ir.I32, "is the number of jobs.")
		kvHeads := kvHeadsParam(b)
		b.AwaitEarlier()
		b.AdmitNext()

		unit := b.BlockX().Mul(jobWarps).Add(b.Warp()).Named("unit")
		index, kvHead := unit.Div(kvHeads).Named("index"), unit.Rem(kvHeads).Named("kv_head")
		pages := jobs.At(index.Min(count.Sub(1)), 8).Load(0, 2)
		b.If(index.Lt(count).And(pages[0].Ge(0)), func() {
			t := keyTeam(b, a)
			// The second half holds the minima, negated.
			peaks := b.EqualVars("peak", 2*a.HeadDim/t.lanes, b.Float(lowest))
			b.For("first_token", 0, a.PageTokens, ir.WarpLanes/t.lanes, func(first tile.Val) {
				key := t.loadKey(a, exact.ofHead(kvHead, kvHeads), pages[0], first.Add(b.Lane().Div(t.lanes)))
				for i, x := range slices.Concat(key, times(key, -1)) {
					peaks[i].Set(peaks[i].Max(x))
				}
			})
			size := kernel.SummaryBytes(a.HeadDim)
			t.storeSummary(summaries.At(pages[1], kvHeads.Mul(size)).At(kvHead, size), tile.Values(peaks))
		})
	})
}

// storeSummary joins the peaks of the warp's teams, and rounds them up.
func (t team) storeSummary(summary tile.Val, peaks []tile.Val) {
	// Adding this to a whole number leaves its byte in the lowest bits.
	const wholeNumbers = 1<<23 + kernel.SummaryZero
	b, largest := t.b, t.b.Float(0)
	for i := range peaks {
		peaks[i] = peaks[i].Highest(tile.WholeWarp &^ tile.Lanes(t.lanes-1))
		largest = largest.Max(peaks[i])
	}
	scale := largest.Highest(tile.Lanes(t.lanes - 1)).Div(kernel.SummaryPeak).Named("scale")
	inverse := scale.Gt(0).Select(b.Float(1).Div(scale), 0).Named("inverse")
	var codes, packed []tile.Val
	for i, peak := range peaks {
		level := peak.Fma(inverse, 0.5).Apply(ir.Rint).Min(kernel.SummaryPeak).Max(-kernel.SummaryPeak)
		codes = append(codes, level.Fma(1-2*(2*i/len(peaks)), wholeNumbers).AsInt())
	}
	for c := range slices.Chunk(codes, plan.QuadChannels) {
		packed = append(packed, c[0].Prmt(c[1], 0x40).Prmt(c[2].Prmt(c[3], 0x40), 0x5410))
	}
	b.If(b.Lane().Lt(t.lanes), func() {
		t.eachRun(summary, func(at tile.Val, offset, words int) { at.Store(offset, packed[offset/4/t.lanes:][:words]...) })
		b.If(b.Lane().Eq(0), func() { summary.Store(2*t.headDim, scale, b.Int(0), b.Int(0), b.Int(0)) })
	})
}
