package attend

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// exactReader is the tier whose launches also read the exact pages.
const exactReader = 0

// mostJoinedByDecode is the most segments that an even batch may give a row for decode
// to join them itself. With more, merge's many warps are quicker than decode's one.
const mostJoinedByDecode = 12

// demand is all that a run's work lists depend on, besides the step.
type demand struct {
	group, window       int
	workers, blockUnits [pages.MaxTiers]int
	// prefillFinishes says that prefill writes its rows of the result, which then need no slots.
	prefillFinishes bool
	selection
}

// schedule is the work lists of the runs with one demand.
type schedule struct {
	demand
	slots     list
	usedSlots int
	// decodeJoins says that decode writes its rows of the result, and merge skips them.
	decodeJoins bool
	// passes has one element for each tier, and one for the exact cache.
	passes []pass
	// bounds and shortlists are the tasks of selection.
	bounds, shortlists list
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
	for _, workers := range d.workers[:max(1, w.geometry.Tiers+w.unreached)] {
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
func (w *work) maxSlots(s *schedule) int {
	if s.prefillFinishes {
		return s.allWorkers() + w.limits.Sequences
	}
	return s.allWorkers() + len(s.passes)*w.limits.Rows
}

// maxWords bounds the size of a schedule's lists, with the gaps between them.
func (w *work) maxWords(s *schedule) int {
	const passLists = 3
	rows, sequences := w.limits.Rows, w.limits.Sequences
	words := 2*rows + recordWords
	if s.selects() {
		words += boundTaskWords*(s.boundWorkers+sequences) + recordWords*(sequences+2)
	}
	for tier, p := range s.passes {
		words += 2*p.workers + recordWords*(p.workers+sequences+w.maxTasks(s, tier, rows)+passLists)
	}
	return words
}

// maxTasks bounds a pass's prefill tasks in a step of that many rows. A chunk of two
// tokens can lie in two tiles, and each further tile takes a tile's worth of tokens.
func (w *work) maxTasks(s *schedule, tier, rows int) int {
	blockUnits, most := s.blockUnits[tier], 0
	for chunks := 1; chunks <= min(w.limits.Sequences, rows/2); chunks++ {
		furtherTiles := (rows - 2*chunks) / kernel.TileTokens
		byTiles := chunks*intmath.CeilDiv(2*s.group, blockUnits) + furtherTiles*intmath.CeilDiv(s.group, blockUnits)
		byUnits := ((2*chunks+furtherTiles)*s.group + chunks*(blockUnits-1)) / blockUnits
		most = max(most, min(byTiles, byUnits))
	}
	return most
}

// reserveSchedule places the lists, each with room for any step of this shape.
func (w *work) reserveSchedule(s *schedule) {
	s.slots, s.usedSlots = w.reserve(2*w.rows), 0
	s.decodeJoins = len(s.passes) == 1 && (w.mixed || s.allWorkers() <= mostJoinedByDecode*w.rows)
	if s.selects() {
		w.reserveSelection(s)
	}
	for tier := range s.passes {
		p := &s.passes[tier]
		p.shares = w.reserve(2 * p.workers)
		p.segments = w.reserve(recordWords * (p.workers + min(w.rows, w.limits.Sequences)))
		p.tasks = list{}
		if w.mixed {
			p.tasks = w.reserveRecords(w.maxTasks(s, tier, w.rows), recordWords)
		}
	}
}

// planPrefill gives each row of the longer chunks a slot for each pass.
func (w *work) planPrefill(s *schedule) {
	rowSlots := len(s.passes)
	for tier := range s.passes {
		w.planTasks(s, tier)
	}
	for i := range w.chunks {
		if c := &w.chunks[i]; !c.decodes() && !s.prefillFinishes {
			for token := range c.Tokens {
				w.set(s.slots, c.row+token, s.usedSlots, s.usedSlots+rowSlots)
				s.usedSlots += rowSlots
			}
		}
	}
}

// planTasks fills the start of the list. The rest have no tokens, and so end at once.
func (w *work) planTasks(s *schedule, tier int) {
	p, blockUnits, slot := &s.passes[tier], s.blockUnits[tier], s.usedSlots+tier
	planned := 0
	for i := range w.chunks {
		c := &w.chunks[i]
		if c.decodes() {
			continue
		}
		end := c.Start + len(c.Tokens)
		firstUnit, endUnit := c.Start/kernel.TileTokens*s.group, intmath.CeilDiv(end, kernel.TileTokens)*s.group
		for task := intmath.CeilDiv(endUnit-firstUnit, blockUnits) - 1; task >= 0; task-- {
			w.set(p.tasks, planned, c.row, slot, c.Start, end, firstUnit+task*blockUnits, c.exact.start, c.cold[tier].start, 0)
			planned++
		}
		slot += len(c.Tokens) * len(s.passes)
	}
	// Later rows see more, so they start first and the short tasks fill the gaps.
	const firstUnit = 4
	tasks := unsafe.Slice((*[recordWords]int32)(unsafe.Pointer(unsafe.SliceData(w.words[p.tasks.start:]))), planned)
	slices.SortFunc(tasks, func(x, y [recordWords]int32) int { return cmp.Compare(y[firstUnit], x[firstUnit]) })
}
