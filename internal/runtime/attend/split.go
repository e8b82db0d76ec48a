package attend

import (
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// What a warp spends on each thing, in about equal units of time. It waits on
// memory once a tile, so size matters less than one might think.
const (
	coldTileCost  = 2
	exactTileCost = 3
	rowCost       = 6
	// leastShare keeps a short context from being cut into slivers.
	leastShare = 2
)

// tokens is a range of the tokens of the pages in tables. An empty one is zero.
type tokens struct{ first, end int }

func between(first, end int) tokens {
	if first >= end {
		return tokens{}
	}
	return tokens{first, end}
}

func (t tokens) tiles() int {
	return intmath.CeilDiv(t.end, kernel.TileTokens) - t.first/kernel.TileTokens
}

// take removes and returns as many tiles as it takes to spend budget.
func (t *tokens) take(budget, cost int) tokens {
	if budget <= 0 {
		return tokens{}
	}
	cut := min(t.end, (t.first/kernel.TileTokens+intmath.CeilDiv(budget, cost))*kernel.TileTokens)
	taken := tokens{t.first, cut}
	*t = between(cut, t.end)
	return taken
}

func cost(cold, exact tokens) int { return cold.tiles()*coldTileCost + exact.tiles()*exactTileCost }

// visible returns what a decode row reads in a tier's launch.
func (w *work) visible(c *chunkWork, s *schedule, tier int) (cold, exact tokens) {
	cold, exact = w.inWindow(c, tier, s.window)
	if s.selects() && tier == len(s.passes)-1 {
		return w.picked(c, exact)
	}
	return cold, exact
}

func (w *work) inWindow(c *chunkWork, tier, window int) (cold, exact tokens) {
	pageTokens, oldest := w.geometry.PageTokens, 0
	if window > 0 {
		oldest = max(0, c.Start+1-window)
	}
	first, end := w.geometry.TierRange(tier, c.Start)
	base := c.cold[tier].start * pageTokens
	cold = between(base+max(0, oldest-first*pageTokens), base+(end-first)*pageTokens)
	if tier != exactReader {
		return cold, tokens{}
	}
	// The exact list closes the gap that the cold pages leave.
	first, end = w.geometry.ColdRange(c.Start)
	place := func(position int) int {
		return c.exact.start*pageTokens + position - min(max(0, position-first*pageTokens), (end-first)*pageTokens)
	}
	return cold, tokens{place(oldest), place(c.Start + 1)}
}

// dealer hands a pass's work out to its workers, in order.
type dealer struct {
	*pass
	total, spent int
	// share is the one being dealt, and firstSegment where it starts. Empty shares take
	// no worker, so that the idle workers come last.
	share, worker, firstSegment int
}

func (d *dealer) shareEnd() int {
	return d.total * (d.share + 1) / min(d.workers, intmath.CeilDiv(d.total, leastShare))
}

// skipSpentShares moves on to a share with something left to spend.
func (d *dealer) skipSpentShares() {
	for ; d.spent >= d.shareEnd(); d.share++ {
		if d.firstSegment < d.segments.count {
			d.worker, d.firstSegment = d.worker+1, d.segments.count
		}
	}
}

// planDecode lays each pass's tiles of all decode rows end to end, and cuts them into
// an equal share for each worker, so that a ragged batch keeps every worker busy. It
// goes row by row, because merge needs a row's slots together.
func (w *work) planDecode(s *schedule) {
	var dealers [pages.MaxTiers]dealer
	for tier := range s.passes {
		dealers[tier] = dealer{pass: &s.passes[tier], total: w.passCost(s, tier)}
	}
	for i := range w.chunks {
		if c := &w.chunks[i]; c.decodes() {
			firstSlot := s.usedSlots
			for tier := range s.passes {
				cold, exact := w.visible(c, s, tier)
				w.deal(s, &dealers[tier], c.row, cold, exact)
			}
			if !s.decodeJoins {
				w.set(s.slots, c.row, firstSlot, s.usedSlots)
			}
		}
	}
}

func (w *work) passCost(s *schedule, tier int) (total int) {
	for i := range w.chunks {
		if c := &w.chunks[i]; c.decodes() {
			if tiles := cost(w.visible(c, s, tier)); tiles > 0 {
				total += rowCost + tiles
			}
		}
	}
	return total
}

// deal cuts one row's tokens into segments.
func (w *work) deal(s *schedule, d *dealer, row int, cold, exact tokens) {
	if cost(cold, exact) > 0 {
		d.spent += rowCost
	}
	firstSlot, firstSegment := s.usedSlots, d.segments.count
	for cost(cold, exact) > 0 {
		d.skipSpentShares()
		budget := d.shareEnd() - d.spent
		ownCold := cold.take(budget, coldTileCost)
		ownExact := exact.take(budget-cost(ownCold, tokens{}), exactTileCost)
		d.spent += cost(ownCold, ownExact)
		w.set(d.segments, d.segments.count, row, s.usedSlots, ownCold.first, ownCold.end, ownExact.first, ownExact.end, firstSlot, 0)
		d.segments.count++
		s.usedSlots++
		w.set(d.shares, d.worker, d.firstSegment, d.segments.count)
	}
	for segment := firstSegment; segment < d.segments.count; segment++ {
		w.words[d.segments.start+(segment+1)*recordWords-1] = int32(s.usedSlots - firstSlot)
	}
}
