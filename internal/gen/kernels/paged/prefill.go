package paged

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// Each list gives a sequence a region that follows from its index and its first row, and
// has room for the worst case. So no block needs to know what the others make.
type prefillLister struct {
	*batch
	queryStarts, rows, tasks, group, blockUnits, loads, saves tile.Val
	// The sequence owns rows firstRow to endRow-1, and its tokens from start to end-1 are in those from tokenRow on.
	firstRow, endRow, tokenRow, start, end tile.Val
	// kept is the first page after the sink that the chunk pool has.
	kept tile.Val
}

func buildListPrefill() (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name: "list_prefill", Family: "list_prefill", Threads: threads,
		Doc: "Makes the work lists of a step with a chunk of rows for each sequence. Its exact pool is a chunk pool of " +
			"sequences · (ring pages + 1) + rows / page_tokens pages, and a row's slot is its own number. The grid is (sequences).",
	}, func(b *tile.Builder) {
		l := &prefillLister{
			batch: batchParams(b, "page of the chunk pool"),
			queryStarts: b.Param("query_starts", ir.Ptr, "is i32 [sequences + 1]: each one's first row, and the end of the last. "+
				"Where a sequence has more rows than tokens, the first ones are padding. So are the rows of no sequence."),
			rows: b.Param("rows", ir.I32, "is the number of rows."),
			tasks: b.Param("tasks", ir.Ptr, "receives i32 [task][8], for prefill. "+
				"There are (rows / 16 + 2 · sequences) · group / block_units + sequences."),
			group:      b.Param("group", ir.I32, "is the number of query heads for each KV head."),
			blockUnits: b.Param("block_units", ir.I32, "is that constant of prefill."),
			loads:      b.Param("loads", ir.Ptr, "receives i32 [sequence][ring pages][2], to copy from the rings to the chunk pool before append."),
			saves:      b.Param("saves", ir.Ptr, "is like loads, to copy back after append."),
		}
		l.findChunk()
		l.listPages(l.end, l.chunkPage)
		l.listRows()
		l.listJobs()
		l.listTasks()
		l.listMoves(l.loads, l.kept, l.start, func(ring, chunk tile.Val) (from, to tile.Val) { return ring, chunk })
		l.listMoves(l.saves, l.coldEnd(l.end.Sub(1).Max(0)), l.end, func(ring, chunk tile.Val) (from, to tile.Val) { return chunk, ring })
	})
}

func (l *prefillLister) findChunk() {
	sequence := l.BlockX()
	bound := func(i tile.Val) tile.Val { return l.queryStarts.Word(i).Max(0).Min(l.rows) }
	first, end := bound(sequence), bound(sequence.Add(1))
	length := l.length(sequence, end.Sub(1).Max(0))
	count := end.Sub(first).Max(0).Min(length).Named("count")
	l.end = count.Gt(0).Select(length, 0).Named("end")
	l.start, l.tokenRow = l.end.Sub(count).Named("start"), end.Sub(count).Named("token_row")
	l.firstRow, l.endRow = sequence.Eq(0).Select(l.Int(0), first), sequence.Add(1).Eq(l.sequences).Select(l.rows, end)
	l.kept = l.coldEnd(l.start)
}

// region returns the block's part of a list, given where that of a sequence with some first row starts.
func (l *prefillLister) region(starts func(sequence, row tile.Val) tile.Val) (first, end tile.Val) {
	return starts(l.BlockX(), l.firstRow), starts(l.BlockX().Add(1), l.endRow)
}

func (l *prefillLister) chunkPages() (first, end tile.Val) {
	return l.region(func(sequence, row tile.Val) tile.Val {
		return sequence.Mul(l.ringPages().Add(1)).Add(row.Div(l.pageTokens))
	})
}

// chunkPage returns where the chunk pool has a page. Those that the chunk reads only cold get its first.
func (l *prefillLister) chunkPage(page tile.Val) tile.Val {
	first, _ := l.chunkPages()
	return first.Add(page.Lt(l.kept).Select(page.Lt(l.sinkPages).Select(page, 0), page.Sub(l.kept).Add(l.sinkPages)))
}

func (l *prefillLister) listRows() {
	each(l.Builder, "row", l.firstRow, l.endRow, func(row tile.Val) {
		position := row.Sub(l.tokenRow).Add(l.start).Named("position")
		live := position.Ge(l.start).And(position.Lt(l.end))
		l.place(row, live.Select(position, none), l.chunkPage(position.Max(0).Div(l.pageTokens)))
		l.slots.At(row, 8).Store(0, row, live.Select(row.Add(1), row))
	})
}

func (l *prefillLister) listJobs() {
	first, end := l.chunkPages()
	each(l.Builder, "job", first, end, func(job tile.Val) {
		page := job.Sub(first).Sub(l.sinkPages).Add(l.kept).Named("page")
		last := page.Add(1).Mul(l.pageTokens).Sub(1).Named("last")
		l.listJob(job, last.Ge(l.start).And(last.Lt(l.end)), last.Sub(l.start).Add(l.tokenRow), page, job)
	})
}

// listTasks starts with the last rows, which see the most, so that the short tasks fill the gaps.
func (l *prefillLister) listTasks() {
	first, end := l.region(func(sequence, row tile.Val) tile.Val {
		return row.Div(kernel.TileTokens).Add(sequence.Mul(2)).Mul(l.group).Div(l.blockUnits).Add(sequence)
	})
	firstUnit := l.start.Div(kernel.TileTokens).Mul(l.group).Named("first_unit")
	count := l.end.CeilDiv(kernel.TileTokens).Mul(l.group).Sub(firstUnit).CeilDiv(l.blockUnits)
	each(l.Builder, "task", first, end, func(task tile.Val) {
		later := first.Add(count).Sub(1).Sub(task).Named("later")
		storeRecord(l.tasks, task, l.tokenRow, l.tokenRow, l.start, later.Ge(0).Select(l.end, l.start),
			firstUnit.Add(later.Max(0).Mul(l.blockUnits)), l.exactTable(), l.coldTable(), l.Int(0))
	})
}

// listMoves lists the sink and a ring's worth of pages from oldest on, as far as they have any of the tokens.
func (l *prefillLister) listMoves(list, oldest, tokens tile.Val, order func(ring, chunk tile.Val) (from, to tile.Val)) {
	each(l.Builder, "move", 0, l.ringPages(), func(move tile.Val) {
		page := move.Lt(l.sinkPages).Select(move, move.Sub(l.sinkPages).Add(oldest)).Named("page")
		from, to := order(l.ringPage(page), l.chunkPage(page))
		storeMove(list, l.BlockX().Mul(l.ringPages()).Add(move), page.Mul(l.pageTokens).Lt(tokens), from, to)
	})
}
