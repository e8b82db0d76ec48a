package check

import (
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/runtime/kernel"
)

const pagedBlockUnits = 8

// prefillLists is what list_prefill made.
type prefillLists struct {
	*pagedBatch
	rows                []pagedRow
	tables              []int
	tasks, loads, saves [][]int
	// owned marks the pages of the chunk pool that some sequence uses.
	owned []bool
}

// prefillRows lays the chunks out between rows that belong to no sequence.
func (b *pagedBatch) prefillRows() (rows []pagedRow, starts, slotMapping []int) {
	add := func(sequence, position, slotPosition int) {
		rows, slotMapping = append(rows, pagedRow{sequence, position}), append(slotMapping, b.slot(sequence, slotPosition)...)
	}
	add(0, -1, -1)
	for s, chunk := range b.chunks {
		starts = append(starts, len(rows))
		for left := chunk; left > 0; left-- {
			add(s, b.length(s)-left, b.lengths[s]-left)
		}
	}
	starts = append(starts, len(rows))
	add(0, -1, -1)
	return rows, starts, slotMapping
}

func checkPrefillLists(c *testCase, k generated.ListPrefill, b pagedBatch) {
	b.draw(c)
	rows, starts, slotMapping := b.prefillRows()
	count := len(b.lengths)
	chunkPages := count*(b.ringPages()+1) + len(rows)/b.PageTokens
	l, tasks := b.newLists(c, len(rows), chunkPages), c.list((len(rows)/kernel.TileTokens+2*count)*b.group/pagedBlockUnits+count, 8)
	loads, saves := c.list(count*b.ringPages(), 2), c.list(count*b.ringPages(), 2)
	args := generated.ListPrefillArgs{
		BlockTables: c.indices(b.blocks), TableStride: int32(b.stride()), Width: int32(b.width), Lengths: c.indices(b.lengths),
		Rings: c.indices(b.rings), SlotMapping: c.indices(append(slotMapping, 0)), SlotBytes: int32(b.slotBytes),
		Sequences: int32(count), Blocks: int32(len(b.blocks)), RingCount: int32(count),
		PageTokens: int32(b.PageTokens), SinkPages: int32(b.SinkPages), RecentPages: int32(b.RecentPages),
		Places: l.places.Ptr, RopePlaces: l.ropePlaces.Ptr, Tables: l.tables.Ptr, Jobs: l.jobs.Ptr, Slots: l.slots.Ptr,
		QueryStarts: c.indices(starts), Rows: int32(len(rows)), Tasks: tasks.Ptr, Group: int32(b.group), BlockUnits: pagedBlockUnits,
		Loads: loads.Ptr, Saves: saves.Ptr,
	}
	c.do(func() error { return k.Launch(kernel.Grid{X: count}, args) })
	p := &prefillLists{&b, rows, c.records(l.tables)[0], c.records(tasks), c.records(loads), c.records(saves), make([]bool, chunkPages)}
	b.checkRows(c, l, rows, p.chunkPage)
	for i, slots := range c.records(l.slots) {
		c.expect("the slots of row", i, slots, i, i+min(max(rows[i].position+1, 0), 1))
	}
	p.tasks = slices.DeleteFunc(p.tasks, func(task []int) bool { return task[2] == task[3] })
	for s := range count {
		end := b.length(s)
		start := max(end-b.chunks[s], 0)
		if start == end {
			start, end = 0, 0
		}
		p.checkPages(c, s, start, end)
		p.checkTasks(c, s, starts[s+1]-(end-start), start, end)
	}
	c.require(len(p.tasks) == 0, "a spare task among", len(p.tasks))
}

func (p *prefillLists) chunkPage(sequence, page int) int { return p.tables[2*sequence*p.width+page] }

// exactPages lists the pages with tokens before end that the token at position does not read cold.
func (p *prefillLists) exactPages(position, end int) (exact []int) {
	first, coldEnd := p.ColdRange(position)
	for page := 0; page*p.PageTokens < end; page++ {
		if page < first || page >= coldEnd {
			exact = append(exact, page)
		}
	}
	return exact
}

func (p *prefillLists) checkPages(c *testCase, sequence, start, end int) {
	for page := 0; page*p.PageTokens < end; page++ {
		c.expect("a cold page of sequence", sequence, p.tables[(2*sequence+1)*p.width+page:][:1], p.block(sequence, page))
	}
	for _, page := range p.exactPages(start, end) {
		at := p.chunkPage(sequence, page)
		if c.require(at >= 0 && at < len(p.owned) && !p.owned[at], "a chunk page of sequence", sequence) {
			p.owned[at] = true
		}
	}
	var loads, saves []int
	for _, page := range p.exactPages(start, start) {
		loads = append(loads, p.ringPage(sequence, page), p.chunkPage(sequence, page))
	}
	for _, page := range p.exactPages(max(end-1, 0), end) {
		saves = append(saves, p.chunkPage(sequence, page), p.ringPage(sequence, page))
	}
	moves := func(all [][]int) []int {
		return slices.DeleteFunc(slices.Concat(all[sequence*p.ringPages():][:p.ringPages()]...), func(page int) bool { return page == -1 })
	}
	c.expect("what is loaded for sequence", sequence, moves(p.loads), loads...)
	c.expect("what is saved of sequence", sequence, moves(p.saves), saves...)
}

// checkTasks takes a sequence's tasks from the front of the list.
func (p *prefillLists) checkTasks(c *testCase, sequence, row, start, end int) {
	var want [][]int
	for unit := start / kernel.TileTokens * p.group; unit/p.group*kernel.TileTokens < end; unit += pagedBlockUnits {
		want = slices.Insert(want, 0, []int{row, row, start, end, unit, 2 * sequence * p.width, (2*sequence + 1) * p.width, 0})
	}
	own := min(len(want), len(p.tasks))
	c.expect("the tasks of sequence", sequence, slices.Concat(p.tasks[:own]...), slices.Concat(want...)...)
	p.tasks = p.tasks[own:]
}
