package pages

import (
	"math"
	"sort"
)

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

// mostExact counts a long sequence's exact pages: sink, recent and live.
func (g Geometry) mostExact() int {
	if g.Tiers == 0 {
		return math.MaxInt
	}
	return g.SinkPages + g.RecentPages + 1
}

// mostCold counts a long sequence's pages in a tier, in the step in which one
// arrives and another leaves.
func (g Geometry) mostCold(tier int) int {
	if tier == g.Tiers-1 {
		return math.MaxInt
	}
	return g.lag(tier+1) - g.lag(tier) + 1
}

// Needs returns the smallest pools in which one sequence can reach tokens.
func (g Geometry) Needs(tokens int) Counts {
	needs := Counts{Exact: min(g.PagesOf(tokens), g.mostExact())}
	for tier := range g.Tiers {
		first, end := g.Filled(tier, 0, tokens)
		needs.Cold[tier] = min(end-first, g.mostCold(tier))
	}
	return needs
}

// Capacity returns the most tokens that one sequence can reach in these pools.
func (g Geometry) Capacity(pools Counts) int {
	tokens := math.MaxInt
	if pools.Exact < g.mostExact() {
		tokens = pools.Exact * g.PageTokens
	}
	for tier := range g.Tiers {
		if pools.Cold[tier] < g.mostCold(tier) {
			tokens = min(tokens, g.before(tier, g.SinkPages+pools.Cold[tier]))
		}
	}
	return tokens
}

// before returns the most tokens with which a page is not yet encoded into a tier.
func (g Geometry) before(tier, page int) int { return (page+g.lag(tier)+1)*g.PageTokens - 1 }

// Covers reports whether c has at least other's pages in each pool.
func (c Counts) Covers(other Counts) bool {
	for tier, count := range c.Cold {
		if count < other.Cold[tier] {
			return false
		}
	}
	return c.Exact >= other.Exact
}

// Plus adds other to c, pool by pool.
func (c Counts) Plus(other Counts) Counts {
	return c.with(other, func(a, b int) int { return a + b })
}

// Minus subtracts other from c, pool by pool.
func (c Counts) Minus(other Counts) Counts {
	return c.with(other, func(a, b int) int { return a - b })
}

func (c Counts) with(other Counts, combine func(a, b int) int) Counts {
	c.Exact = combine(c.Exact, other.Exact)
	for tier := range c.Cold {
		c.Cold[tier] = combine(c.Cold[tier], other.Cold[tier])
	}
	return c
}

// Budget is the memory for the pools, and the most that will be asked of them.
type Budget struct {
	Bytes int64
	// ExactPageBytes is positive, and so is ColdPageBytes for each tier in use.
	ExactPageBytes int64
	ColdPageBytes  [MaxTiers]int64
	// Sequences of up to Context tokens run at once, Rows tokens in a step.
	Sequences, Context, Rows int
}

// Cost returns the bytes that pools take.
func (b Budget) Cost(pools Counts) int64 {
	bytes := int64(pools.Exact) * b.ExactPageBytes
	for tier, count := range pools.Cold {
		bytes += int64(count) * b.ColdPageBytes[tier]
	}
	return bytes
}

// Divide sizes the pools: within the budget, and no larger than its limits can
// use. They hold the longest single sequence that the budget can.
func (g Geometry) Divide(b Budget) Counts {
	longest := sort.Search(b.Context, func(n int) bool { return b.Cost(g.Needs(n+1)) > b.Bytes })
	pools, most := g.Needs(longest), g.usable(b)
	if g.Tiers > 0 {
		// The coldest pool bounds how long sequences get, and the others how many
		// run. Short of memory, they have a share, unless one sequence needs otherwise.
		last := g.Tiers - 1
		young, old := most, Counts{}
		young.Cold[last], old.Cold[last] = pools.Cold[last], pools.Cold[last]
		pools = b.approach(pools, young, min(b.Bytes, g.youngBytes(b)+b.Cost(old)))
		old = pools
		old.Cold[last] = most.Cold[last]
		pools = b.approach(pools, old, b.Bytes)
	}
	return b.approach(pools, most, b.Bytes)
}

// youngBytes is the share of all pools but the coldest. It suits sequences of about a
// quarter of the context, and lies between a sixteenth, which leaves long contexts
// nearly all of a format's gain, and a half.
func (g Geometry) youngBytes(b Budget) int64 {
	whole := g.Needs(max(1, b.Context))
	young := whole
	young.Cold[g.Tiers-1] = 0
	share := 4 * float64(b.Cost(young)) / float64(b.Cost(whole))
	return int64(min(max(share, 1.0/16), 0.5) * float64(b.Bytes))
}

// Holds returns the tokens that pools hold in sequences of context tokens, the last perhaps shorter.
func (g Geometry) Holds(pools Counts, context, sequences int) (tokens int) {
	for range sequences {
		fit := min(context, g.Capacity(pools))
		if tokens += fit; fit < context {
			break
		}
		pools = pools.Minus(g.Needs(context))
	}
	return tokens
}

// usable returns the pools with which no step is ever held back.
func (g Geometry) usable(b Budget) Counts {
	one := g.Needs(b.Context)
	bound := func(held, ever int) int {
		return min(b.Sequences*held+g.PagesOf(b.Rows), b.Sequences*ever, math.MaxInt32)
	}
	most := Counts{Exact: bound(one.Exact, g.PagesOf(b.Context))}
	for tier := range g.Tiers {
		first, end := g.Filled(tier, 0, b.Context)
		most.Cold[tier] = bound(one.Cold[tier], end-first)
	}
	return most
}

// approach grows all pools by the same share of their way to goal, as far as bytes allow.
func (b Budget) approach(pools, goal Counts, bytes int64) Counts {
	const steps = math.MaxInt32 // no coarser than a page
	at := func(step int) Counts {
		return pools.with(goal, func(from, to int) int { return from + (to-from)*step/steps })
	}
	return at(sort.Search(steps, func(step int) bool { return b.Cost(at(step+1)) > bytes }))
}
