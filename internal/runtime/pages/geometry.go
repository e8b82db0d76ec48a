// Package pages keeps the books of the paged KV cache. It touches no device.
//
// There are two pools. Every token is first written to a 16-bit page of the
// exact pool. With a compressed format, a page that fills is also encoded into
// a page of the cold pool, and its exact page is released once no later token
// can see it. A page's index stands for that page in every layer and KV head.
package pages

// None marks a place in a page table that has no page.
const None int32 = -1

// Geometry says which pages a token reads in which form. That depends on its
// position alone.
type Geometry struct {
	PageTokens int
	// Compressed is false for the exact cache, which has no cold pool.
	Compressed bool
	// SinkPages at the start of a sequence stay exact, and are never encoded.
	SinkPages int
	// RecentPages before a token's own page are exact too.
	RecentPages int
}

// ColdRange returns the pages, first to end-1, that the token at position
// reads in compressed form. It reads all others, up to its own, exact.
func (g Geometry) ColdRange(position int) (first, end int) {
	own := position / g.PageTokens
	if !g.Compressed || own-g.RecentPages <= g.SinkPages {
		return 0, 0
	}
	return g.SinkPages, own - g.RecentPages
}

// Filled returns the pages, first to end-1, that must be encoded after count
// tokens were written from position start.
func (g Geometry) Filled(start, count int) (first, end int) {
	if !g.Compressed {
		return 0, 0
	}
	first = max(start/g.PageTokens, g.SinkPages)
	return first, max(first, (start+count)/g.PageTokens)
}

// Counts is a number of pages in each pool.
type Counts struct{ Exact, Cold int }
