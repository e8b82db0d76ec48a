package paged

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// What a warp of decode spends on each thing, in about equal units of time.
const (
	coldTileCost  = 2
	exactTileCost = 3
	rowCost       = 6
	// leastShare keeps a short context from being cut into slivers.
	leastShare = 4
)

// The rows' costs are laid end to end, and cut into equal shares. The part of row r in
// the share of worker w is segment r + w, and leaves its result in that slot. So no
// block needs to know how many segments the others make.
type decodeLister struct {
	*batch
	segments, shares, workers, window tile.Val
}

func buildListDecode() (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name: "list_decode", Family: "list_decode", Threads: threads,
		Doc: "Makes the work lists of a step with one row for each sequence, whose exact pool is the rings. " +
			"Decode needs sequences + workers slots, and gives a row at most workers of them. The grid is (sequences).",
	}, func(b *tile.Builder) {
		l := &decodeLister{
			batch:    batchParams(b, "sequence"),
			segments: b.Param("segments", ir.Ptr, "receives i32 [sequences + workers][8], for decode."),
			shares:   b.Param("shares", ir.Ptr, "receives i32 [worker][2], for decode."),
			workers:  b.Param("workers", ir.I32, "is the number of decode's workers."),
			window:   b.Param("window", ir.I32, "is how many tokens a row sees, itself included; zero for all."),
		}
		own := l.sightOf(b.BlockX())
		l.listPages(own.length, func(index tile.Val) tile.Val {
			return l.ringPage(index.Lt(l.sinkPages).Select(index, index.Add(own.coldPages)))
		})
		b.If(b.Thread().Eq(0), func() {
			position := own.length.Sub(1).Named("position")
			page := position.Max(0).Div(l.pageTokens).Named("page")
			l.place(b.BlockX(), position, l.ringPage(page))
			l.listJob(b.BlockX(), position.Ge(0).And(own.length.Rem(l.pageTokens).Eq(0)), b.BlockX(), page, l.ringPage(page))
		})
		l.deal(own)
	})
}

// tokens is a range of the tokens of one of a sequence's tables.
type tokens struct{ first, end tile.Val }

func (t tokens) tiles() tile.Val {
	return t.first.Lt(t.end).Select(t.end.CeilDiv(kernel.TileTokens).Sub(t.first.Div(kernel.TileTokens)), 0)
}

// between returns the tiles whose cost starts from one amount to another, as tokens after base. An empty range is zero.
func (t tokens) between(from, to tile.Val, tileCost int, base tile.Val) (first, end tile.Val) {
	cut := func(spent tile.Val) tile.Val {
		return t.first.Div(kernel.TileTokens).Add(spent.Max(0).CeilDiv(tileCost)).Mul(kernel.TileTokens).Max(t.first).Min(t.end)
	}
	some := cut(from).Lt(cut(to))
	return some.Select(cut(from).Add(base), 0), some.Select(cut(to).Add(base), 0)
}

// sight is what a row reads. Its exact table closes the gap that the cold pages leave.
type sight struct {
	length, coldPages tile.Val
	cold, exact       tokens
}

// cost is never zero, so even padding has a segment, which is empty and gives zeros.
func (s sight) cost() tile.Val {
	return s.cold.tiles().Mul(coldTileCost).Add(s.exact.tiles().Mul(exactTileCost)).Add(s.length.Min(1).Mul(rowCost).Max(1))
}

func (l *decodeLister) sightOf(sequence tile.Val) sight {
	length := l.length(sequence, sequence)
	oldest := l.window.Gt(0).Select(length.Sub(l.window).Max(0), 0).Named("oldest")
	coldPages := l.coldEnd(length.Sub(1).Max(0)).Sub(l.sinkPages).Named("cold_pages")
	sink, gap := l.sinkPages.Mul(l.pageTokens), coldPages.Mul(l.pageTokens)
	return sight{
		length: length, coldPages: coldPages,
		cold:  tokens{sink.Max(oldest), sink.Add(gap)},
		exact: tokens{oldest.Sub(oldest.Sub(sink).Max(0).Min(gap)), length.Sub(gap)},
	}
}

// costs returns the cost of the rows before the block's, and that of all. Each warp adds them for itself.
func (l *decodeLister) costs() (before, total tile.Val) {
	sums := l.Vars("cost", []tile.Val{l.Int(0), l.Int(0)})
	l.For("other", l.Lane(), l.sequences, ir.WarpLanes, func(other tile.Val) {
		cost := l.sightOf(other).cost()
		tile.Assign(sums, []tile.Val{sums[0].Add(other.Lt(l.BlockX()).Select(cost, 0)), sums[1].Add(cost)})
	})
	return sums[0].Sum(tile.WholeWarp).Named("before"), sums[1].Sum(tile.WholeWarp).Named("total")
}

// deal writes the row's segments, and the ends of the shares that fall within it.
func (l *decodeLister) deal(own sight) {
	row := l.BlockX()
	start, total := l.costs()
	end, share := start.Add(own.cost()).Named("end"), total.CeilDiv(l.workers).Max(leastShare).Named("share")
	firstWorker, endWorker := start.Div(share).Named("first_worker"), end.CeilDiv(share).Named("end_worker")
	l.If(l.Thread().Eq(0), func() { l.slots.At(row, 8).Store(0, row.Add(firstWorker), row.Add(endWorker)) })
	each(l.Builder, "worker", firstWorker, endWorker, func(worker tile.Val) {
		segment, from := row.Add(worker).Named("segment"), worker.Mul(share).Named("share_start")
		cold := from.Sub(start).Sub(rowCost)
		exact := cold.Sub(own.cold.tiles().Mul(coldTileCost))
		coldFirst, coldEnd := own.cold.between(cold, cold.Add(share), coldTileCost, l.coldTable().Mul(l.pageTokens))
		exactFirst, exactEnd := own.exact.between(exact, exact.Add(share), exactTileCost, l.exactTable().Mul(l.pageTokens))
		storeRecord(l.segments, segment, row, segment, coldFirst, coldEnd, exactFirst, exactEnd, row.Add(firstWorker), endWorker.Sub(firstWorker))
		l.If(from.Ge(start), func() { l.shares.At(worker, 8).Store(0, segment) })
		l.If(from.Add(share).Min(total).Le(end), func() { l.shares.At(worker, 8).Store(4, segment.Add(1)) })
	})
	l.If(row.Eq(0), func() {
		each(l.Builder, "idle", total.CeilDiv(share), l.workers, func(idle tile.Val) { l.shares.At(idle, 8).Store(0, l.Int(0), l.Int(0)) })
	})
}
