package pages

import "slices"

// Table maps one sequence's page numbers to pages of each pool, or to None.
type Table struct {
	// Exact and Cold reach to the page of the last token. Cold is empty for
	// the exact cache.
	Exact, Cold []int32
	tokens      int
	// trimmed is the page before which only sink pages are still exact.
	trimmed int
}

// Tokens returns the number of tokens that the table has pages for.
func (t *Table) Tokens() int { return t.tokens }

// Allocator fills page tables from the two pools.
type Allocator struct {
	geometry    Geometry
	exact, cold *Pool
}

// NewAllocator returns an allocator whose pages are all free.
func NewAllocator(geometry Geometry, counts Counts) *Allocator {
	return &Allocator{geometry: geometry, exact: NewPool(counts.Exact), cold: NewPool(counts.Cold)}
}

// Free returns the number of free pages in each pool.
func (a *Allocator) Free() Counts { return Counts{Exact: a.exact.Free(), Cold: a.cold.Free()} }

// Presize lets a table grow to tokens without allocating host memory.
func (a *Allocator) Presize(t *Table, tokens int) {
	more := max(0, a.geometry.pagesOf(tokens)-len(t.Exact))
	t.Exact = slices.Grow(t.Exact, more)
	if a.geometry.Compressed {
		t.Cold = slices.Grow(t.Cold, more)
	}
}

// Room returns the most tokens by which a table can grow in one step.
func (a *Allocator) Room(t *Table) int {
	g := a.geometry
	end := (len(t.Exact) + a.exact.Free()) * g.PageTokens
	if g.Compressed {
		next, _ := g.Filled(t.tokens, 0)
		end = min(end, (next+a.cold.Free()+1)*g.PageTokens-1)
	}
	return end - t.tokens
}

// Grow adds the pages that count more tokens write and fill. With too little
// room it returns ErrExhausted and changes nothing.
func (a *Allocator) Grow(t *Table, count int) error {
	if count > a.Room(t) {
		return ErrExhausted
	}
	for len(t.Exact) < a.geometry.pagesOf(t.tokens+count) {
		t.Exact = append(t.Exact, a.exact.take())
		if a.geometry.Compressed {
			t.Cold = append(t.Cold, None)
		}
	}
	first, end := a.geometry.Filled(t.tokens, count)
	for page := first; page < end; page++ {
		t.Cold[page] = a.cold.take()
	}
	t.tokens += count
	return nil
}

// Trim releases the exact pages that no later token reads. Call it once the
// step that the table grew for is done.
func (a *Allocator) Trim(t *Table) {
	first, end := a.geometry.ColdRange(t.tokens)
	for page := max(first, t.trimmed); page < end; page++ {
		a.exact.Release(t.Exact[page])
		t.Exact[page] = None
	}
	t.trimmed = end
}

// Release gives back all of a table's pages and empties it.
func (a *Allocator) Release(t *Table) {
	releaseAll(a.exact, t.Exact)
	releaseAll(a.cold, t.Cold)
	*t = Table{}
}

// releaseAll goes backwards, so that the pages are handed out in order again.
func releaseAll(pool *Pool, table []int32) {
	for _, page := range slices.Backward(table) {
		if page != None {
			pool.Release(page)
		}
	}
}
