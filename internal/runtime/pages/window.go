package pages

// WithWindows returns the geometry in which layers with these windows free their old
// pages. Zero is a layer that sees all. The others share the pools of the widest.
func (g Geometry) WithWindows(windows []int) Geometry {
	g.Window, g.AllSlide = 0, len(windows) > 0
	for _, window := range windows {
		g.Window, g.AllSlide = max(g.Window, window), g.AllSlide && window > 0
	}
	return g
}

// PoolOf returns the pool in which a layer with that window keeps a tier, or its exact pages.
func (g Geometry) PoolOf(tier, window int) int {
	if g.Window > 0 && window > 0 {
		return Sliding(tier)
	}
	return tier
}

// Reach returns the age of the oldest page that windowed layers hold. That is what the
// first token of a page sees, since kernels read for whole tiles of rows.
func (g Geometry) Reach() int { return min(max(1, g.PagesOf(g.Window-1)), Forever-1) }

// SlidingTiers returns how many tiers the window reaches. Windowed layers have no others.
func (g Geometry) SlidingTiers() (tiers int) {
	for tiers < g.Tiers && g.Age(tiers) <= g.Reach() {
		tiers++
	}
	return tiers
}

// Pools lists the pools in use. The list must not be changed.
func (g Geometry) Pools() []int {
	first, end := ExactPool, g.Tiers
	if g.Window > 0 {
		first = Sliding(g.SlidingTiers() - 1)
	}
	if g.AllSlide {
		end = ExactPool
	}
	return allPools[first-FirstPool : end-FirstPool]
}

// Coldest returns the pool that holds a long sequence's oldest tokens.
func (g Geometry) Coldest() int {
	if g.AllSlide {
		return Sliding(g.SlidingTiers() - 1)
	}
	return g.Tiers - 1
}

// exits returns the ages at which a pool releases a page of the sink, and any other.
func (g Geometry) exits(pool int) (sink, other int) {
	if sink = Forever; Slides(pool) {
		sink = g.Reach() + 1
	}
	return sink, min(sink, g.Age(TierOf(pool)+1))
}

// Oldest returns the first page that a pool's layers hold, in any form, for the token at position.
func (g Geometry) Oldest(pool, position int) int {
	exit, _ := g.exits(pool)
	return max(0, position/g.PageTokens+1-exit)
}

// YoungAge returns the age by which a page has left every pool in which it does not last, the sink aside.
func (g Geometry) YoungAge() (age int) {
	if g.Window > 0 {
		age = g.Reach() + 1
	}
	if g.Tiers > 0 && !g.AllSlide {
		age = max(age, g.Age(g.Tiers-1))
	}
	return age
}
