package pages

import "slices"

// Table maps one sequence's page numbers to pages of each pool, or to None.
type Table struct {
	// Exact, and Cold for each tier in use, reach to the page of the last token.
	Exact  []int32
	Cold   [MaxTiers][]int32
	tokens int
	// trimmed is the number of tokens at the last Trim.
	trimmed int
}

// Tokens returns the number of tokens that the table has pages for.
func (t *Table) Tokens() int { return t.tokens }

// Of returns the table's pages in one pool.
func (t *Table) Of(pool int) []int32 {
	if pool == ExactPool {
		return t.Exact
	}
	return t.Cold[pool]
}

// Allocator fills page tables from the pools.
type Allocator struct {
	geometry Geometry
	exact    *Pool
	cold     [MaxTiers]*Pool
}

// NewAllocator returns an allocator whose pages are all free.
func NewAllocator(geometry Geometry, counts Counts) *Allocator {
	a := &Allocator{geometry: geometry, exact: NewPool(counts.Exact)}
	for tier, count := range counts.Cold {
		a.cold[tier] = NewPool(count)
	}
	return a
}

// Pool returns one of the pools.
func (a *Allocator) Pool(pool int) *Pool {
	if pool == ExactPool {
		return a.exact
	}
	return a.cold[pool]
}

// Free returns the number of pages to be had in each pool.
func (a *Allocator) Free() Counts { return a.count((*Pool).Free) }

// InUse returns the number of pages that tables hold.
func (a *Allocator) InUse() Counts { return a.count((*Pool).InUse) }

// Kept returns the number of pages that only the pools' keepers have.
func (a *Allocator) Kept() Counts { return a.count((*Pool).Kept) }

func (a *Allocator) count(of func(*Pool) int) Counts {
	counts := Counts{Exact: of(a.exact)}
	for tier, pool := range a.cold {
		counts.Cold[tier] = of(pool)
	}
	return counts
}

// Skip starts an empty table after some full pages. The caller fills in their Spans.
func (a *Allocator) Skip(t *Table, pages int) {
	for range pages {
		a.extend(t, None)
	}
	t.tokens = pages * a.geometry.PageTokens
	t.trimmed = t.tokens
}

func (a *Allocator) extend(t *Table, exact int32) {
	t.Exact = append(t.Exact, exact)
	for tier := range a.geometry.Tiers {
		t.Cold[tier] = append(t.Cold[tier], None)
	}
}

// Presize lets a table grow to tokens without allocating host memory.
func (a *Allocator) Presize(t *Table, tokens int) {
	more := max(0, a.geometry.PagesOf(tokens)-len(t.Exact))
	t.Exact = slices.Grow(t.Exact, more)
	for tier := range a.geometry.Tiers {
		t.Cold[tier] = slices.Grow(t.Cold[tier], more)
	}
}

// Room returns the most tokens by which a table can grow in one step.
func (a *Allocator) Room(t *Table) int {
	g := a.geometry
	end := (len(t.Exact) + a.exact.Free()) * g.PageTokens
	for tier := range g.Tiers {
		next := max(t.tokens/g.PageTokens-g.lag(tier), g.SinkPages)
		end = min(end, g.before(tier, next+a.cold[tier].Free()))
	}
	return end - t.tokens
}

// Grow adds the pages that count more tokens write, and those that they cause to
// be encoded. With too little room it returns ErrExhausted and changes nothing.
func (a *Allocator) Grow(t *Table, count int) error {
	if count > a.Room(t) {
		return ErrExhausted
	}
	g := a.geometry
	for len(t.Exact) < g.PagesOf(t.tokens+count) {
		a.extend(t, a.exact.take())
	}
	for tier := range g.Tiers {
		first, end := g.Filled(tier, t.tokens, count)
		for page := first; page < end; page++ {
			t.Cold[tier][page] = a.cold[tier].take()
		}
	}
	t.tokens += count
	return nil
}

// Trim releases each page from the forms that it has outgrown; by then it is
// encoded in the next. Call it once the step that the table grew for is done.
func (a *Allocator) Trim(t *Table) {
	g := a.geometry
	pool, younger := a.exact, t.Exact
	for tier := range g.Tiers {
		_, done := g.aged(t.trimmed, g.Age(tier), Forever)
		first, end := g.aged(t.tokens, g.Age(tier), Forever)
		for page := max(first, done); page < end; page++ {
			pool.Release(younger[page])
			younger[page] = None
		}
		pool, younger = a.cold[tier], t.Cold[tier]
	}
	t.trimmed = t.tokens
}

// Release gives back all of a table's pages and empties it.
func (a *Allocator) Release(t *Table) {
	releaseAll(a.exact, t.Exact)
	for tier, pool := range a.cold {
		releaseAll(pool, t.Cold[tier])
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
