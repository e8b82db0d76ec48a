package check

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// Paged checks the kernels that serve block tables. A work list is judged by what attention
// would read and write with it, against the rules of package pages.
func Paged(dev kernel.Device, lib *kernel.Library, options Options) ([]Result, error) {
	listDecode, decodeErr := generated.LoadListDecode(dev, lib, "list_decode")
	listPrefill, prefillErr := generated.LoadListPrefill(dev, lib, "list_prefill")
	copyPages, copyErr := generated.LoadCopyPages(dev, lib, "copy_pages")
	widenHeads, widenErr := generated.LoadWidenHeads(dev, lib, "widen_heads")
	if err := cmp.Or(decodeErr, prefillErr, copyErr, widenErr); err != nil {
		return nil, err
	}
	s := newSuite(dev)
	for i, b := range pagedBatches(options) {
		title := fmt.Sprint("batch ", i)
		s.run(title, []string{"list_decode"}, func(c *testCase) { checkDecodeLists(c, listDecode, b) })
		s.run(title, []string{"list_prefill"}, func(c *testCase) { checkPrefillLists(c, listPrefill, b) })
	}
	s.run("three moves", []string{"copy_pages"}, func(c *testCase) { checkCopyPages(c, copyPages) })
	s.run("strided heads", []string{"widen_heads"}, func(c *testCase) { checkWidenHeads(c, widenHeads) })
	return s.list(), nil
}

// pagedBatch is a step as a host with block tables describes it.
type pagedBatch struct {
	pages.Geometry
	// chunks has each sequence's number of rows in prefill.
	lengths, chunks                   []int
	slotBytes, window, workers, group int

	// draw fills the rest.
	width         int
	blocks, rings []int
	// slotless is a sequence with -1 for its slots, and strayRing one with a ring outside the pool.
	slotless, strayRing int
}

func pagedBatches(options Options) []pagedBatch {
	shape := func(pageTokens, sink, recent int) pages.Geometry {
		return pages.Geometry{PageTokens: pageTokens, Tiers: 1, SinkPages: sink, RecentPages: recent}
	}
	many := func(count, most int) (numbers []int) {
		for i := range count {
			numbers = append(numbers, i*i*7919%most)
		}
		return numbers
	}
	lengths, chunks := []int{1, 0, 16, 17, 64, 65, 700, 96, 333, 128}, []int{1, 2, 20, 2, 64, 0, 300, 33, 1, 17}
	list := []pagedBatch{
		{Geometry: shape(16, 1, 2), lengths: lengths, chunks: chunks, slotBytes: 8, workers: 7, group: 4},
		{Geometry: shape(16, 0, 0), lengths: lengths, chunks: chunks, slotBytes: 4, workers: 300, group: 1},
		{Geometry: shape(32, 2, 1), lengths: lengths, chunks: chunks, window: 70, workers: 1, group: 7},
		{Geometry: shape(16, 2, 3), lengths: many(40, 300), chunks: many(40, 37), window: 90, workers: 33, group: 16},
		{Geometry: shape(16, 1, 2), lengths: []int{4500}, chunks: []int{19}, workers: 264, group: 3},
	}
	if options.Long {
		list = append(list, pagedBatch{Geometry: shape(16, 1, 2), lengths: many(700, 9001), chunks: many(700, 101), slotBytes: 8, workers: 264, group: 4})
	}
	return list
}

func (b *pagedBatch) draw(c *testCase) {
	count := len(b.lengths)
	b.width = slices.Max(b.lengths)/b.PageTokens + 1
	b.blocks, b.rings, b.slotless, b.strayRing = c.random.Perm(count*b.stride()), c.random.Perm(count), -1, -1
	if count > 4 {
		b.strayRing, b.rings[count-2] = count-2, count
	}
	if b.slotBytes > 0 {
		b.slotless = 3
	}
}

func (b *pagedBatch) stride() int    { return b.width + 3 }
func (b *pagedBatch) ringPages() int { return b.SinkPages + b.RecentPages + 1 }

func (b *pagedBatch) block(sequence, page int) int { return b.blocks[sequence*b.stride()+page] }

// length is zero for padding.
func (b *pagedBatch) length(sequence int) int {
	if sequence == b.slotless || sequence == b.strayRing {
		return 0
	}
	return b.lengths[sequence]
}

func (b *pagedBatch) ringPage(sequence, page int) int {
	if page >= b.SinkPages {
		page = b.SinkPages + page%(b.RecentPages+1)
	}
	return b.rings[sequence]*b.ringPages() + page
}

// slot returns the words of a token's element of the slot mapping.
func (b *pagedBatch) slot(sequence, position int) []int {
	if sequence == b.slotless || position < 0 {
		return []int{-1, -1}[:b.slotBytes/4]
	}
	return []int{b.block(sequence, position/b.PageTokens)*b.PageTokens + position%b.PageTokens, 0}[:b.slotBytes/4]
}

// rowLists are the lists that both kernels make.
type rowLists struct{ places, ropePlaces, tables, jobs, slots list }

func (b *pagedBatch) newLists(c *testCase, rows, jobs int) rowLists {
	return rowLists{c.list(rows, 2), c.list(rows, 4), c.list(1, 2*len(b.lengths)*b.width), c.list(jobs, 2), c.list(rows, 2)}
}

// pagedRow is a token, or padding if its position is negative.
type pagedRow struct{ sequence, position int }

// checkRows checks where each row is stored, and that just the pages that fill are encoded.
func (b *pagedBatch) checkRows(c *testCase, l rowLists, rows []pagedRow, exactPage func(sequence, page int) int) {
	places, ropePlaces := c.records(l.places), c.records(l.ropePlaces)
	var filled [][]int
	for i, row := range rows {
		at, exact := max(row.position, 0), -1
		if row.position >= 0 {
			exact = exactPage(row.sequence, at/b.PageTokens)
			if first, end := b.Filled(0, at, 1); first < end {
				filled = append(filled, []int{exact, b.block(row.sequence, first)})
			}
		}
		c.expect("the place of row", i, places[i], at, exact)
		c.expect("the RoPE place of row", i, ropePlaces[i], at, at, at, 0)
	}
	jobs := slices.DeleteFunc(c.records(l.jobs), func(job []int) bool { return job[0] == -1 && job[1] == -1 })
	c.expect("the list of jobs of length", len(jobs), slices.Concat(jobs...), slices.Concat(filled...)...)
}

func (b *pagedBatch) oldest(position int) int {
	if b.window == 0 {
		return 0
	}
	return max(0, position+1-b.window)
}
