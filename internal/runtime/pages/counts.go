package pages

// Forms counts those of a page: exact, and one for each tier.
const Forms = 1 + MaxTiers

// Pools are numbered from FirstPool to MaxTiers-1. That of a cold pool is its tier,
// and those below ExactPool are the Sliding ones.
const (
	ExactPool = -1
	FirstPool = ExactPool - Forms
	MaxPools  = 2 * Forms
)

var allPools = func() (all [MaxPools]int) {
	for i := range all {
		all[i] = FirstPool + i
	}
	return all
}()

// AllPools lists the pools that any geometry may have. The list must not be changed.
func AllPools() []int { return allPools[:] }

// Sliding returns the windowed layers' counterpart of ExactPool, or of a tier's pool.
func Sliding(tier int) int { return 2*ExactPool - 1 - tier }

// Slides reports whether a pool is one of the windowed layers'.
func Slides(pool int) bool { return pool < ExactPool }

// TierOf returns a pool's tier, or ExactPool for either exact one.
func TierOf(pool int) int { return max(pool, Sliding(pool)) }

// Counts is a number of pages in each pool.
type Counts struct {
	Exact int
	Cold  [MaxTiers]int
	// Sliding has the exact pool of the windowed layers, and then their tiers.
	Sliding [Forms]int
}

// Pick returns one pool's part of anything that is laid out as Counts is.
func Pick[T any](pool int, exact *T, cold *[MaxTiers]T, sliding *[Forms]T) *T {
	switch {
	case pool == ExactPool:
		return exact
	case Slides(pool):
		return &sliding[1+TierOf(pool)]
	}
	return &cold[pool]
}

// Of returns the count of one pool.
func (c *Counts) Of(pool int) *int { return Pick(pool, &c.Exact, &c.Cold, &c.Sliding) }

// Covers reports whether c has at least other's pages in each pool.
func (c Counts) Covers(other Counts) bool {
	for _, pool := range AllPools() {
		if *c.Of(pool) < *other.Of(pool) {
			return false
		}
	}
	return true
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
	for form := range c.Sliding {
		c.Sliding[form] = combine(c.Sliding[form], other.Sliding[form])
	}
	return c
}

// Copy pairs a page with one of its pool's slots in host memory.
type Copy struct {
	Pool       int
	Page, Slot int32
}
