package cpu

import (
	"cmp"
	"slices"
)

// cutoff picks the best of some scores as they go by in order. Of equals it
// keeps the earlier, and NaN is below all others.
type cutoff struct {
	floor float32
	// ties is how many more scores at the floor are kept.
	ties int
}

// newCutoff returns that for the count best scores, at least one. It overwrites scratch, which has room for them all.
func newCutoff(scores, scratch []float32, count int) cutoff {
	sorted := scratch[:copy(scratch, scores)]
	slices.Sort(sorted)
	best := sorted[len(sorted)-count:]
	c := cutoff{floor: best[0]}
	for c.ties < count && cmp.Compare(best[c.ties], c.floor) == 0 {
		c.ties++
	}
	return c
}

// keeps takes the next score.
func (c *cutoff) keeps(score float32) bool {
	order := cmp.Compare(score, c.floor)
	if order == 0 {
		c.ties--
		return c.ties >= 0
	}
	return order > 0
}
