package pages

import (
	"math"
	"slices"
)

// Table maps one sequence's page numbers to pages of each pool, or to None.
type Table struct {
	// Those of the pools in use reach to the page of the last token.
	Exact   []int32
	Cold    [MaxTiers][]int32
	Sliding [Forms][]int32
	tokens  int
	// trimmed is the number of tokens at the last Trim.
	trimmed int
}

// Tokens returns the number of tokens that the table has pages for.
func (t *Table) Tokens() int { return t.tokens }

// Of returns the table's pages in one pool.
func (t *Table) Of(pool int) []int32 { return *t.of(pool) }

func (t *Table) of(pool int) *[]int32 { return Pick(pool, &t.Exact, &t.Cold, &t.Sliding) }

// Allocator fills page tables from the pools.
type Allocator struct {
	geometry Geometry
	inUse    []int
	pools    [MaxPools]*Pool
}

// NewAllocator returns an allocator whose pages are all free.
func NewAllocator(geometry Geometry, counts Counts) *Allocator {
	a := &Allocator{geometry: geometry, inUse: geometry.Pools()}
	for i, pool := range AllPools() {
		a.pools[i] = NewPool(*counts.Of(pool))
	}
	return a
}

// Pool returns one of the pools.
func (a *Allocator) Pool(pool int) *Pool { return a.pools[pool-FirstPool] }

// Free returns the number of pages to be had in each pool.
func (a *Allocator) Free() Counts { return a.count((*Pool).Free) }

// InUse returns the number of pages that tables hold.
func (a *Allocator) InUse() Counts { return a.count((*Pool).InUse) }

// Kept returns the number of pages that only the pools' keepers have.
func (a *Allocator) Kept() Counts { return a.count((*Pool).Kept) }

func (a *Allocator) count(of func(*Pool) int) (counts Counts) {
	for _, pool := range a.inUse {
		*counts.Of(pool) = of(a.Pool(pool))
	}
	return counts
}

// Skip starts an empty table after some full pages. The caller fills in their Spans.
func (a *Allocator) Skip(t *Table, pages int) {
	for _, pool := range a.inUse {
		extend(t.of(pool), pages)
	}
	t.tokens = pages * a.geometry.PageTokens
	t.trimmed = t.tokens
}

func extend(table *[]int32, pages int) {
	for len(*table) < pages {
		*table = append(*table, None)
	}
}

// Presize lets a table grow to tokens without allocating host memory.
func (a *Allocator) Presize(t *Table, tokens int) {
	for _, pool := range a.inUse {
		table := t.of(pool)
		*table = slices.Grow(*table, max(0, a.geometry.PagesOf(tokens)-len(*table)))
	}
}

// Room returns the most tokens by which a table can grow in one step.
func (a *Allocator) Room(t *Table) int {
	end := math.MaxInt
	for _, pool := range a.inUse {
		end = min(end, a.geometry.paidUntil(pool, t.tokens, a.Pool(pool).Free()))
	}
	return end - t.tokens
}

// Grow adds the pages that count more tokens write, and those that they cause to
// be encoded. With too little room it returns ErrExhausted and changes nothing.
func (a *Allocator) Grow(t *Table, count int) error {
	size := a.geometry.PageTokens
	if slot := t.tokens % size; slot > 0 && slot+count < size {
		t.tokens += count // no page starts or fills
		return nil
	}
	if count > a.Room(t) {
		return ErrExhausted
	}
	for _, pool := range a.inUse {
		table := t.of(pool)
		extend(table, a.geometry.PagesOf(t.tokens+count))
		first, end := a.geometry.Taken(pool, t.tokens, count)
		for page := first; page < end; page++ {
			(*table)[page] = a.Pool(pool).take()
		}
	}
	t.tokens += count
	return nil
}

// Trim releases each page from the forms that it has outgrown; by then it is encoded in the
// next, or has left the window. Call it once the step that the table grew for is done.
func (a *Allocator) Trim(t *Table) {
	before, now := t.trimmed/a.geometry.PageTokens, t.tokens/a.geometry.PageTokens
	if t.trimmed = t.tokens; before == now {
		return
	}
	held := a.geometry.Spans(before)
	for i, span := range a.geometry.Spans(now) {
		table := t.Of(span.Pool)
		for page := held[i].First; page < min(span.First, span.End); page++ {
			a.Pool(span.Pool).Release(table[page])
			table[page] = None
		}
	}
}

// Release gives back all of a table's pages and empties it.
func (a *Allocator) Release(t *Table) {
	for _, pool := range a.inUse {
		releaseAll(a.Pool(pool), t.Of(pool))
	}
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
