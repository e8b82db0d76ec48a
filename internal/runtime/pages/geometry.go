// Package pages keeps the books of the paged KV cache. It touches no device.
//
// Every token is first written to a 16-bit page of the exact pool. In a
// compressed cache, a page that fills is also encoded into the pool of the first
// cold tier, and as it ages from each tier into the next. A page is released once
// no later token can see it in that form. Layers with a sliding window have a second
// set of pools, which release it altogether once it has left the window. A page's
// index stands for it in all layers and KV heads of its pool.
package pages

// None marks a place in a page table that has no page.
const None int32 = -1

// MaxTiers is the most cold tiers in a cache.
const MaxTiers = 3

// Geometry says which pages a token reads in which form. That depends on its
// position alone. A page's age is the token's own page number less its own.
type Geometry struct {
	PageTokens int
	// Tiers is the number of cold tiers; zero for the exact cache.
	Tiers int
	// SinkPages at the start of a sequence stay exact, and are never encoded.
	SinkPages int
	// RecentPages before a token's own page are exact too.
	RecentPages int
	// TierPages is how many pages each tier but the last holds, at least one.
	TierPages [MaxTiers - 1]int
	// Window, unless zero, is the tokens for which layers with a window keep pages, in
	// the Sliding pools. AllSlide says that there are no other layers.
	Window   int
	AllSlide bool
}

// Forever is an age that no page reaches.
const Forever = 1 << 24

// Age returns the age at which a page enters a tier. Past the last it is Forever.
func (g Geometry) Age(tier int) int {
	if tier >= g.Tiers {
		return Forever
	}
	age := g.RecentPages + 1
	for _, pages := range g.TierPages[:tier] {
		age += pages
	}
	return age
}

// ColdRange returns the pages, first to end-1, that the token at position reads
// from any cold tier. It reads all others, up to its own, exact.
func (g Geometry) ColdRange(position int) (first, end int) {
	return g.aged(position, g.Age(0), Forever)
}

// TierRange returns those of them that it reads from one tier.
func (g Geometry) TierRange(tier, position int) (first, end int) {
	return g.aged(position, g.Age(tier), g.Age(tier+1))
}

func (g Geometry) aged(position, from, below int) (first, end int) {
	next := position/g.PageTokens + 1
	if first, end = max(next-below, g.SinkPages), next-from; end <= first {
		return 0, 0
	}
	return first, end
}

// Filled returns the pages, first to end-1, that must be encoded into a tier after
// count tokens were written from position start. Tier 0 takes a page from the exact
// pool as it fills. A later tier takes it from the tier before, one token before
// it is first read there.
func (g Geometry) Filled(tier, start, count int) (first, end int) {
	lag := 0
	if tier > 0 || g.Tiers == 0 {
		lag = g.Age(tier) - 1
	}
	if first, end = max(start/g.PageTokens-lag, g.SinkPages), (start+count)/g.PageTokens-lag; end <= first {
		return 0, 0
	}
	return first, end
}

// Taken returns the pages, first to end-1, that a pool in use gives for count tokens from position start.
func (g Geometry) Taken(pool, start, count int) (first, end int) {
	if tier := TierOf(pool); tier != ExactPool {
		return g.Filled(tier, start, count)
	}
	return g.PagesOf(start), g.PagesOf(start + count)
}

// By default, at least this many tokens stay exact at the start of a sequence, and
// before a token's own page.
const (
	SinkTokens   = 16
	RecentTokens = 32
)

// DefaultGeometry is the exact cache, or one cold tier with the sink and the
// recent window rounded up to whole pages.
func DefaultGeometry(pageTokens int, compressed bool) Geometry {
	g := Geometry{PageTokens: pageTokens}
	if compressed {
		g.Tiers, g.SinkPages, g.RecentPages = 1, g.PagesOf(SinkTokens), g.PagesOf(RecentTokens)
	}
	return g
}

// PagesOf rounds tokens up to pages.
func (g Geometry) PagesOf(tokens int) int { return (tokens + g.PageTokens - 1) / g.PageTokens }

// lag is the number of full pages that a tier has yet to take, as in Filled.
func (g Geometry) lag(tier int) int {
	if tier == 0 {
		return 0
	}
	return g.Age(tier) - 1
}
