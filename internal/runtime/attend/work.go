package attend

import (
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// work holds a step's work lists, as the kernels' parameters describe them, in one
// buffer. Where they lie depends on rows and mixed alone, and so do the counts that
// the launches of a layer use. Layers with sliding pools have a work of their own.
type work struct {
	limits batch.Limits
	// geometry lacks the tiers that a window leaves unreached, whose passes read nothing.
	geometry  pages.Geometry
	unreached int
	sliding   bool
	schedules []*schedule
	// sparsity is nil unless some run selects. scored counts the step's scores for each KV head.
	sparsity *pages.Sparsity
	scored   int

	buffer
	places, ropePlaces, tables list
	// encodes has the jobs that fill each tier. Past the first they start from scratch
	// pages, which the jobs of restores fill from the tier before.
	encodes, restores [pages.MaxTiers]list

	rows int
	// mixed says that some chunk has more than one token.
	mixed  bool
	chunks []chunkWork
}

// chunkWork is where a chunk's row, and its exact and cold pages in tables, start.
type chunkWork struct {
	*batch.Chunk
	row   int
	exact list
	cold  [pages.MaxTiers]list
	choice
}

func (c *chunkWork) decodes() bool { return len(c.Tokens) == 1 }

// workFor returns the work of the layers with some window.
func (c *Cache) workFor(window int) *work {
	sliding := pages.Slides(c.geometry.PoolOf(Exact, window))
	if i := slices.IndexFunc(c.works, func(w *work) bool { return w.sliding == sliding }); i >= 0 {
		return c.works[i]
	}
	w := &work{limits: c.limits, geometry: c.geometry, sliding: sliding}
	if sliding {
		w.geometry.Tiers = c.geometry.SlidingTiers()
		w.unreached = c.geometry.Tiers - w.geometry.Tiers
	}
	c.works = append(c.works, w)
	return w
}

// poolOf returns the number of the pool of a tier, or of the Exact one.
func (w *work) poolOf(tier int) int {
	if w.sliding {
		return pages.Sliding(tier)
	}
	return tier
}

func (w *work) table(c *batch.Chunk, tier int) []int32 { return c.Table(w.poolOf(tier)) }

// allocate makes room for the largest step, once all schedules are known.
func (w *work) allocate() {
	tiers := w.jobTiers()
	tables := (1 + tiers) * w.limits.Sequences * intmath.CeilDiv(w.limits.Context, w.geometry.PageTokens)
	words := 6*w.limits.Rows + tables + 3*recordWords + 2*tiers*(2*w.maxJobs(w.limits.Rows)+recordWords)
	for _, s := range w.schedules {
		words += w.maxWords(s)
	}
	w.words = make([]int32, 0, words)
	w.chunks = make([]chunkWork, 0, w.limits.Sequences)
}

// jobTiers is the number of lists of jobs. The exact cache has one, of the pages that fill, if it summarises them.
func (w *work) jobTiers() int {
	if w.sparsity != nil {
		return max(1, w.geometry.Tiers)
	}
	return w.geometry.Tiers
}

// maxJobs bounds the pages that enter one tier in a step of that many rows.
func (w *work) maxJobs(rows int) int {
	return min(rows, w.limits.Sequences+rows/w.geometry.PageTokens)
}

func (w *work) plan(step *batch.Step, rows int) error {
	if err := w.check(step, rows); err != nil {
		return err
	}
	w.words, w.chunks, w.scored = w.words[:0], w.chunks[:0], 0
	w.rows, w.mixed = rows, slices.ContainsFunc(step.Chunks, func(c batch.Chunk) bool { return len(c.Tokens) > 1 })
	w.places, w.ropePlaces = w.reserve(2*rows), w.reserve(4*rows)
	for _, s := range w.schedules {
		w.reserveSchedule(s)
	}
	for tier := range w.jobTiers() {
		if tier > 0 {
			w.restores[tier] = w.reserveRecords(w.maxJobs(rows), 2)
		}
		w.encodes[tier] = w.reserveRecords(w.maxJobs(rows), 2)
	}

	w.tables = w.reserve(0)
	row := 0
	for i := range step.Chunks {
		w.addChunk(&step.Chunks[i], row)
		row += len(step.Chunks[i].Tokens)
	}
	for ; row < rows; row++ {
		w.set(w.places, row, 0, int(pages.None))
	}
	if listed := (len(w.words) - w.tables.start) * w.geometry.PageTokens; listed > math.MaxInt32 {
		return fmt.Errorf("a step reads pages of %d tokens, and the kernels count up to %d; run fewer sequences at once", listed, math.MaxInt32)
	}
	for tier := range w.jobTiers() {
		w.planJobs(tier)
	}
	for _, s := range w.schedules {
		w.planDecode(s)
		w.planPrefill(s)
		if s.selects() {
			w.planSelection(s)
		}
	}
	return nil
}

func (w *work) check(step *batch.Step, rows int) error {
	if rows < max(step.Rows(), 1) || rows > w.limits.Rows || len(step.Chunks) > w.limits.Sequences {
		return fmt.Errorf("a step of %d sequences in %d rows is outside the limits %+v", len(step.Chunks), rows, w.limits)
	}
	for i := range step.Chunks {
		c := &step.Chunks[i]
		if len(c.Tokens) == 0 || c.Start+len(c.Tokens) > w.limits.Context {
			return fmt.Errorf("a chunk of %d tokens at position %d is outside the limits %+v", len(c.Tokens), c.Start, w.limits)
		}
		if w.sparsity != nil {
			if err := c.CheckPicks(w.sparsity, w.geometry); err != nil {
				return err
			}
		}
	}
	return nil
}

// span is pages first to end-1 of a sequence.
type span struct{ first, end int }

// addPages appends spans of a table to tables, and returns their place in it. Pages before
// the oldest are never read, so they are left out, and the list starts as much earlier.
func (w *work) addPages(table []int32, oldest int, spans ...span) (l list) {
	for _, s := range spans {
		w.words = append(w.words, table[min(max(s.first, oldest), s.end):s.end]...)
		l.count += s.end - s.first
	}
	l.start = len(w.words) - w.tables.start - l.count
	return l
}

// addChunk lists a chunk's rows and pages. Decode gets just the pages that hold its
// tokens in the form that it reads, and prefill the tables by page number.
func (w *work) addChunk(c *batch.Chunk, row int) {
	pageTokens, exact := w.geometry.PageTokens, w.table(c, Exact)
	for i := range c.Tokens {
		w.set(w.places, row+i, c.Start+i, int(exact[(c.Start+i)/pageTokens]))
		place := c.GivenAt(i).Place
		w.set(w.ropePlaces, row+i, int(place[0]), int(place[1]), int(place[2]), 0)
	}
	last := c.Start + len(c.Tokens) - 1
	exact = exact[:last/pageTokens+1]
	cw := chunkWork{Chunk: c, row: row}
	oldest := 0
	if cw.decodes() {
		oldest = w.geometry.Oldest(w.poolOf(Exact), last)
		first, end := w.geometry.ColdRange(last)
		cw.exact = w.addPages(exact, oldest, span{0, first}, span{end, len(exact)})
	} else {
		cw.exact = w.addPages(exact, oldest, span{0, len(exact)})
	}
	for tier := range w.geometry.Tiers {
		first, end := w.geometry.TierRange(tier, last)
		if !cw.decodes() {
			first = 0
		}
		cw.cold[tier] = w.addPages(w.table(c, tier), oldest, span{first, end})
	}
	if w.sparsity != nil && cw.decodes() {
		w.addChoice(&cw)
	}
	w.chunks = append(w.chunks, cw)
}

func (w *work) planJobs(tier int) {
	if tier > 0 {
		w.listJobs(&w.restores[tier], tier, tier-1)
	}
	w.listJobs(&w.encodes[tier], tier, tier)
}

// listJobs pairs the exact or scratch form of each page that enters a tier with its
// form in coldTier. A mixed step, whose jobs a graph may launch, pads the list with empty ones.
func (w *work) listJobs(jobs *list, tier, coldTier int) {
	listed := 0
	for i := range w.chunks {
		c := &w.chunks[i]
		first, end := w.geometry.Filled(tier, c.Start, len(c.Tokens))
		if w.geometry.Tiers == 0 {
			first, end, coldTier = c.Start/w.geometry.PageTokens, (c.Start+len(c.Tokens))/w.geometry.PageTokens, Exact
		}
		for page := first; page < end; page++ {
			exact := listed
			if tier == 0 {
				exact = int(w.table(c.Chunk, Exact)[page])
			}
			w.set(*jobs, listed, exact, int(w.table(c.Chunk, coldTier)[page]))
			listed++
		}
	}
	if !w.mixed {
		jobs.count = listed
	}
	for ; listed < jobs.count; listed++ {
		w.set(*jobs, listed, int(pages.None), int(pages.None))
	}
}
