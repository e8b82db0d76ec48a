package paged

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// batch is what both list kernels take and fill. A block lists one sequence.
type batch struct {
	*tile.Builder
	blockTables, tableStride, width, lengths, rings, slotMapping, slotBytes tile.Val
	sequences, blocks, ringCount, pageTokens, sinkPages, recentPages        tile.Val
	places, ropePlaces, tables, jobs, slots                                 tile.Val
}

// batchParams takes the number of jobs, in words.
func batchParams(b *tile.Builder, jobs string) *batch {
	return &batch{
		Builder: b,
		blockTables: b.Param("block_tables", ir.Ptr, "is i32 [sequence][width]: the block of each page. "+
			"One that is outside the pool is never written, and is read as the nearest inside."),
		tableStride: b.Param("table_stride", ir.I32, "is the number of words between rows of block_tables."),
		width:       b.Param("width", ir.I32, "is the number of pages that a sequence can have."),
		lengths: b.Param("lengths", ir.Ptr, "is i32 [sequence]: its tokens, with those of this step. "+
			"A sequence with none, or with more than its table holds, is padding."),
		rings: b.Param("rings", ir.Ptr, "is i32 [sequence]: its ring. A sequence whose ring is outside the pool is padding."),
		slotMapping: b.Param("slot_mapping", ir.Ptr, "is [row]: the token's block · page_tokens + its place in the page. "+
			"A sequence whose last row has -1 is padding."),
		slotBytes:   b.Param("slot_bytes", ir.I32, "is 4 or 8, the size of an element of slot_mapping, or zero to take blocks from block_tables."),
		sequences:   b.Param("sequences", ir.I32, "is the number of sequences."),
		blocks:      b.Param("blocks", ir.I32, "is the number of pages in the cold pool."),
		ringCount:   b.Param("ring_count", ir.I32, "is the number of rings in the exact pool, each of sink_pages + recent_pages + 1 pages."),
		pageTokens:  b.Param("page_tokens", ir.I32, "is the number of tokens in a page."),
		sinkPages:   b.Param("sink_pages", ir.I32, "is the number of pages at the start that stay exact."),
		recentPages: b.Param("recent_pages", ir.I32, "is the number of pages before a token's own that it reads exact."),
		places:      b.Param("places", ir.Ptr, "receives i32 [row][2], for append."),
		ropePlaces:  b.Param("rope_places", ir.Ptr, "receives i32 [row][4], for append: the token's position on every axis."),
		tables:      b.Param("tables", ir.Ptr, "receives i32 [sequence][2][width]: its exact pages, and its cold ones."),
		jobs:        b.Param("jobs", ir.Ptr, "receives i32 ["+jobs+"][2], for encode."),
		slots:       b.Param("slots", ir.Ptr, "receives i32 [row][2], for merge."),
	}
}

func within(x, end tile.Val) tile.Val { return x.Ge(0).And(x.Lt(end)) }

func (t *batch) slot(row tile.Val) tile.Val { return t.slotMapping.At(row, t.slotBytes).Load(0, 1)[0] }

// length returns a sequence's tokens, or zero for padding.
func (t *batch) length(sequence, lastRow tile.Val) tile.Val {
	length := t.Var("length", t.lengths.Word(sequence))
	fits := within(length.Val, t.width.Mul(t.pageTokens).Add(1)).And(within(t.rings.Word(sequence), t.ringCount))
	length.Set(fits.Select(length.Val, 0))
	t.If(t.slotBytes.Ne(0), func() { length.Set(t.slot(lastRow).Ge(0).Select(length.Val, 0)) })
	return length.Val
}

func (t *batch) block(page tile.Val) tile.Val {
	return t.blockTables.At(t.BlockX(), t.tableStride.Mul(4)).Word(page)
}

func (t *batch) ringPages() tile.Val {
	return t.sinkPages.Add(t.recentPages).Add(1).Named("ring_pages")
}

// ringPage returns where the exact pool has a page of the block's sequence.
func (t *batch) ringPage(page tile.Val) tile.Val {
	place := page.Lt(t.sinkPages).Select(page, t.sinkPages.Add(page.Rem(t.recentPages.Add(1))))
	return t.rings.Word(t.BlockX()).Mul(t.ringPages()).Add(place)
}

// coldEnd returns the first page after the sink that the token at position reads exact.
func (t *batch) coldEnd(position tile.Val) tile.Val {
	return position.Div(t.pageTokens).Sub(t.recentPages).Max(t.sinkPages).Named("cold_end")
}

// exactTable and coldTable return where in tables the block's sequence has its pages.
func (t *batch) exactTable() tile.Val { return t.BlockX().Mul(2).Mul(t.width).Named("exact_table") }
func (t *batch) coldTable() tile.Val  { return t.exactTable().Add(t.width).Named("cold_table") }

// listPages fills the sequence's tables, of which attention reads no more than its pages.
func (t *batch) listPages(length tile.Val, exact func(index tile.Val) tile.Val) {
	each(t.Builder, "page", 0, length.CeilDiv(t.pageTokens).Max(1), func(page tile.Val) {
		t.tables.At(t.exactTable().Add(page), 4).Store(0, exact(page))
		t.tables.At(t.coldTable().Add(page), 4).Store(0, t.block(page).Min(t.blocks.Sub(1)).Max(0))
	})
}

// place lists a row. A negative position is padding.
func (t *batch) place(row, position, exactPage tile.Val) {
	at := position.Max(0)
	t.places.At(row, 8).Store(0, at, position.Ge(0).Select(exactPage, none))
	t.ropePlaces.At(row, 16).Store(0, at, at, at, t.Int(0))
}

// listJob has an exact page encoded if it is filled, by the token in that row, and is past the sink.
func (t *batch) listJob(job, filled, row, page, exactPage tile.Val) {
	block := t.Var("block", t.Int(none))
	t.If(filled.And(page.Ge(t.sinkPages)), func() {
		t.IfElse(t.slotBytes.Ne(0), func() {
			slot := t.slot(row)
			block.Set(slot.Ge(0).Select(slot.Div(t.pageTokens), none))
		}, func() { block.Set(t.block(page)) })
	})
	storeMove(t.jobs, job, within(block.Val, t.blocks), exactPage, block.Val)
}

// storeMove writes a pair of pages if it is wanted, and otherwise none twice.
func storeMove(list, index, wanted, from, to tile.Val) {
	list.At(index, 8).Store(0, wanted.Select(from, none), wanted.Select(to, none))
}
