package pages

import (
	"math"
	"sort"
)

// most counts the pages that a sequence ever has at once in a pool. Those of an exact one are
// the sink, the recent and the live. A tier has most in the step in which one arrives and another leaves.
func (g Geometry) most(pool int) int {
	sinkExit, exit := g.exits(pool)
	switch tier := TierOf(pool); {
	case exit == Forever:
		return math.MaxInt
	case tier == ExactPool:
		return min(g.SinkPages+exit, sinkExit)
	default:
		return exit - g.lag(tier)
	}
}

// Needs returns the smallest pools in which one sequence can reach tokens.
func (g Geometry) Needs(tokens int) (needs Counts) {
	for _, pool := range g.Pools() {
		first, end := g.Taken(pool, 0, tokens)
		*needs.Of(pool) = min(end-first, g.most(pool))
	}
	return needs
}

// Capacity returns the most tokens that one sequence can reach in these pools.
func (g Geometry) Capacity(pools Counts) int {
	tokens := math.MaxInt
	for _, pool := range g.Pools() {
		if count := *pools.Of(pool); count < g.most(pool) {
			tokens = min(tokens, g.paidUntil(pool, 0, count))
		}
	}
	return tokens
}

// paidUntil returns the length to which a sequence of tokens can grow on some more pages of a pool.
func (g Geometry) paidUntil(pool, tokens, pages int) int {
	tier := TierOf(pool)
	if tier == ExactPool {
		return (g.PagesOf(tokens) + pages) * g.PageTokens
	}
	lag := g.lag(tier)
	unpaid := max(tokens/g.PageTokens-lag, g.SinkPages) + pages
	return (unpaid+lag+1)*g.PageTokens - 1
}

// Budget is the memory for the pools, and the most that will be asked of them.
type Budget struct {
	Bytes int64
	// A page of each pool in use has a positive size.
	ExactPageBytes   int64
	ColdPageBytes    [MaxTiers]int64
	SlidingPageBytes [Forms]int64
	// Sequences of up to Context tokens run at once, Rows tokens in a step.
	Sequences, Context, Rows int
	// Required is a length that is known to come. Nothing is set aside at its expense.
	Required int
}

// Cost returns the bytes that pools take.
func (b Budget) Cost(pools Counts) int64 {
	bytes := int64(pools.Exact) * b.ExactPageBytes
	for tier, count := range pools.Cold {
		bytes += int64(count) * b.ColdPageBytes[tier]
	}
	return bytes + b.slidingCost(pools)
}

func (b Budget) slidingCost(pools Counts) (bytes int64) {
	for form, count := range pools.Sliding {
		bytes += int64(count) * b.SlidingPageBytes[form]
	}
	return bytes
}

// Divide sizes the pools: within the budget, and no larger than its limits can
// use. They hold the longest single sequence for which the budget has the Price.
func (g Geometry) Divide(b Budget) Counts {
	longest := sort.Search(b.Context, func(n int) bool { return g.Price(b, n+1) > b.Bytes })
	pools, most := g.Needs(longest), g.usable(b)
	if g.Window == 0 {
		return g.divideRest(b, pools, most)
	}
	goal := pools
	goal.Sliding = most.Sliding
	full := b.Cost(pools) - b.slidingCost(pools)
	pools = b.approach(pools, goal, min(b.Bytes, full+g.slidingBytes(b)))
	if !g.AllSlide {
		pools = g.divideRest(b, pools, most)
	}
	return b.approach(pools, most, b.Bytes)
}

// Price returns the least memory that Divide makes hold a sequence of tokens. Windowed layers get
// a quarter if they can use it: with one window alone, short sequences too would run one at a time.
func (g Geometry) Price(b Budget, tokens int) int64 {
	needs := g.Needs(tokens)
	all, sliding := b.Cost(needs), b.slidingCost(needs)
	if g.Window == 0 || tokens <= b.Required {
		return all
	}
	full := all - sliding
	return full + max(sliding, min(full/3, b.slidingCost(g.usable(b))))
}

// slidingBytes is the share of the windowed layers. They take most of a short sequence's memory
// and least of a long one's. This share serves both equally well, and at least half as well as their own would.
func (g Geometry) slidingBytes(b Budget) int64 {
	share := func(tokens int) float64 {
		needs := g.Needs(max(1, tokens))
		return float64(b.slidingCost(needs)) / float64(b.Cost(needs))
	}
	short, long := share(min(g.Window, b.Context)), share(b.Context)
	return int64(short / (short + 1 - long) * float64(b.Bytes))
}

// divideRest spends what is left on the layers that see all tokens.
func (g Geometry) divideRest(b Budget, pools, most Counts) Counts {
	b.Bytes -= b.slidingCost(pools)
	b.SlidingPageBytes, most.Sliding = [Forms]int64{}, pools.Sliding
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
func (g Geometry) usable(b Budget) (most Counts) {
	one := g.Needs(b.Context)
	for _, pool := range g.Pools() {
		first, end := g.Taken(pool, 0, b.Context)
		*most.Of(pool) = min(b.Sequences**one.Of(pool)+g.PagesOf(b.Rows), b.Sequences*(end-first), math.MaxInt32)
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
