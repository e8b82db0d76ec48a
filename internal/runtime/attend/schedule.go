package attend

import (
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// exactReader is the tier whose launches also read the exact pages.
const exactReader = 0

// demand is all that a run's work lists depend on, besides the step.
type demand struct {
	group, window       int
	workers, blockUnits [pages.MaxTiers]int
}

// schedule is the work lists of the runs with one demand.
type schedule struct {
	demand
	slots     list
	usedSlots int
	// passes has one element for each tier, and one for the exact cache.
	passes []pass
}

// pass is the work lists of one tier's launches.
type pass struct {
	workers                 int
	shares, segments, tasks list
}

func (w *work) scheduleFor(d demand) *schedule {
	if d.window >= w.limits.Context {
		d.window = 0
	}
	for _, s := range w.schedules {
		if s.demand == d {
			return s
		}
	}
	s := &schedule{demand: d}
	for _, workers := range d.workers[:max(1, w.geometry.Tiers)] {
		s.passes = append(s.passes, pass{workers: workers})
	}
	w.schedules = append(w.schedules, s)
	return s
}

func (s *schedule) allWorkers() (workers int) {
	for _, p := range s.passes {
		workers += p.workers
	}
	return workers
}

// maxSlots bounds the partial results of a step: in each pass, a segment ends only
// where a row or a worker's share does.
func (w *work) maxSlots(s *schedule) int { return s.allWorkers() + len(s.passes)*w.limits.Rows }

// maxWords bounds the size of a schedule's lists, with the gaps between them.
func (w *work) maxWords(s *schedule) int {
	const passLists = 3
	rows, sequences := w.limits.Rows, w.limits.Sequences
	words := 2*rows + recordWords
	for tier, p := range s.passes {
		tasks := sequences + (rows/kernel.TileTokens+2*sequences)*s.group/s.blockUnits[tier]
		words += 2*p.workers + recordWords*(p.workers+sequences+tasks+passLists)
	}
	return words
}

// reserveSchedule places the lists that decode reads.
func (w *work) reserveSchedule(s *schedule) {
	s.slots, s.usedSlots = w.reserve(2*w.rows), 0
	for tier := range s.passes {
		p := &s.passes[tier]
		p.shares = w.reserve(2 * p.workers)
		p.segments = w.reserve(recordWords * (p.workers + min(w.rows, w.limits.Sequences)))
	}
}

// planPrefill gives each row of the longer chunks a slot for each pass.
func (w *work) planPrefill(s *schedule) {
	rowSlots := len(s.passes)
	for tier := range s.passes {
		w.planTasks(s, tier)
	}
	for i := range w.chunks {
		if c := &w.chunks[i]; !c.decodes() {
			for token := range c.Tokens {
				w.set(s.slots, c.row+token, s.usedSlots, s.usedSlots+rowSlots)
				s.usedSlots += rowSlots
			}
		}
	}
}

func (w *work) planTasks(s *schedule, tier int) {
	p, blockUnits, slot := &s.passes[tier], s.blockUnits[tier], s.usedSlots+tier
	p.tasks = w.reserve(0)
	for i := range w.chunks {
		c := &w.chunks[i]
		if c.decodes() {
			continue
		}
		end := c.Start + len(c.Tokens)
		firstUnit, endUnit := c.Start/kernel.TileTokens*s.group, ceilDiv(end, kernel.TileTokens)*s.group
		// Later rows see more, so they start first and the short tasks fill the gaps.
		for task := ceilDiv(endUnit-firstUnit, blockUnits) - 1; task >= 0; task-- {
			w.push(&p.tasks, c.row, slot, c.Start, end, firstUnit+task*blockUnits, c.exact.start, c.cold[tier].start, 0)
		}
		slot += len(c.Tokens) * len(s.passes)
	}
}
