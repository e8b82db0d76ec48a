package pages

import "math"

// With a compressed format, at least this many tokens stay exact at the start of
// a sequence, and before a token's own page.
const (
	SinkTokens   = 16
	RecentTokens = 32
)

// DefaultGeometry rounds the sink and the recent window up to whole pages.
func DefaultGeometry(pageTokens int, compressed bool) Geometry {
	g := Geometry{PageTokens: pageTokens, Compressed: compressed}
	if compressed {
		g.SinkPages, g.RecentPages = g.pagesOf(SinkTokens), g.pagesOf(RecentTokens)
	}
	return g
}

func (g Geometry) pagesOf(tokens int) int { return (tokens + g.PageTokens - 1) / g.PageTokens }

// Needs returns the smallest pools in which one sequence can reach tokens.
func (g Geometry) Needs(tokens int) Counts {
	if !g.Compressed {
		return Counts{Exact: g.pagesOf(tokens)}
	}
	first, end := g.Filled(0, tokens)
	return Counts{Exact: min(g.pagesOf(tokens), g.residentPages()), Cold: end - first}
}

// Capacity returns the most tokens that one sequence can reach in these pools.
func (g Geometry) Capacity(pools Counts) int {
	exact := pools.Exact * g.PageTokens
	if !g.Compressed {
		return exact
	}
	cold := (g.SinkPages+pools.Cold+1)*g.PageTokens - 1
	if pools.Exact < g.residentPages() {
		return min(exact, cold)
	}
	return cold
}

// residentPages counts a long sequence's exact pages: sink, recent and live.
func (g Geometry) residentPages() int { return g.SinkPages + g.RecentPages + 1 }

// Covers reports whether c has at least other's pages in each pool.
func (c Counts) Covers(other Counts) bool { return c.Exact >= other.Exact && c.Cold >= other.Cold }

// Budget is the memory for the pools, and the most that will be asked of them.
type Budget struct {
	Bytes int64
	// ExactPageBytes is positive, and so is ColdPageBytes for a compressed cache.
	ExactPageBytes, ColdPageBytes int64
	// Sequences of up to Context tokens run at once, Rows tokens in a step.
	Sequences, Context, Rows int
}

// Cost returns the bytes that pools take.
func (b Budget) Cost(pools Counts) int64 {
	return int64(pools.Exact)*b.ExactPageBytes + int64(pools.Cold)*b.ColdPageBytes
}

// Divide sizes the pools: within the budget, and no larger than its limits can
// use. If the budget can hold one sequence of the whole context, the pools do.
func (g Geometry) Divide(b Budget) Counts {
	one := g.Needs(b.Context)
	if !g.Compressed {
		return Counts{Exact: affordable(b.Bytes, b.ExactPageBytes, b.Sequences*one.Exact)}
	}
	mostExact := min(b.Sequences*one.Exact+g.pagesOf(b.Rows), b.Sequences*g.pagesOf(b.Context))

	// Exact pages bound how many sequences run, and cold pages how long they
	// get. Short of memory, each pool has half, unless one sequence needs more.
	share := min(b.Bytes/2, b.Bytes-b.Cost(Counts{Cold: one.Cold}))
	share = min(max(share, b.Cost(Counts{Exact: one.Exact})), b.Bytes)
	exact := affordable(share, b.ExactPageBytes, mostExact)
	cold := affordable(b.Bytes-b.Cost(Counts{Exact: exact}), b.ColdPageBytes, b.Sequences*one.Cold)
	exact = affordable(b.Bytes-b.Cost(Counts{Cold: cold}), b.ExactPageBytes, mostExact)
	return Counts{Exact: exact, Cold: cold}
}

// affordable returns how many pages fit in bytes, up to most.
func affordable(bytes, pageBytes int64, most int) int {
	return int(max(0, min(bytes/pageBytes, int64(most), math.MaxInt32)))
}
