package attend

import "github.com/kerf/kerf/runtime/kernel"

// What a warp spends on each thing, in about equal units of time. It waits on
// memory once a tile, so size matters less than one might think.
const (
	coldTileCost  = 2
	exactTileCost = 3
	rowCost       = 6
	// leastShare keeps a short context from being cut into slivers.
	leastShare = 4
)

// tiles is a range of the tiles in tables.
type tiles struct{ first, end int }

func (t tiles) count() int { return t.end - t.first }

// take removes and returns as many tiles as it takes to spend budget.
func (t *tiles) take(budget, cost int) tiles {
	taken := tiles{t.first, t.first + min(t.count(), ceilDiv(max(budget, 0), cost))}
	t.first = taken.end
	return taken
}

func (w *work) decodeTiles(c chunkWork) (cold, exact tiles) {
	pageTiles := w.geometry.PageTokens / kernel.TileTokens
	unusedTiles := pageTiles - 1 - c.Start/kernel.TileTokens%pageTiles
	return tiles{c.cold.start * pageTiles, (c.cold.start + c.cold.count) * pageTiles},
		tiles{c.exact.start * pageTiles, (c.exact.start+c.exact.count)*pageTiles - unusedTiles}
}

func cost(cold, exact tiles) int { return cold.count()*coldTileCost + exact.count()*exactTileCost }

// planDecode lays the tiles of all decode rows end to end, and cuts them into an
// equal share for each worker, so that a ragged batch keeps every worker busy.
func (w *work) planDecode() {
	total := 0
	for _, c := range w.chunks {
		if len(c.Tokens) == 1 {
			total += rowCost + cost(w.decodeTiles(c))
		}
	}
	workers := min(w.workers, ceilDiv(total, leastShare))
	shareEnd := func(worker int) int { return total * (worker + 1) / workers }

	worker, workerFirst, spent := 0, 0, 0
	for _, c := range w.chunks {
		if len(c.Tokens) != 1 {
			continue
		}
		firstSlot := w.usedSlots
		cold, exact := w.decodeTiles(c)
		for spent += rowCost; exact.count() > 0; {
			for spent >= shareEnd(worker) {
				worker, workerFirst = worker+1, w.usedSlots
			}
			budget := shareEnd(worker) - spent
			ownCold := cold.take(budget, coldTileCost)
			ownExact := exact.take(budget-cost(ownCold, tiles{}), exactTileCost)
			spent += cost(ownCold, ownExact)
			lastTokens := kernel.TileTokens
			if exact.count() == 0 {
				lastTokens = c.Start%kernel.TileTokens + 1
			}
			w.set(w.segments, w.usedSlots,
				c.row, w.usedSlots, ownCold.first, ownCold.end, ownExact.first, ownExact.end, lastTokens, 0)
			w.usedSlots++
			w.set(w.shares, worker, workerFirst, w.usedSlots)
		}
		w.set(w.slots, c.row, firstSlot, w.usedSlots)
	}
}
