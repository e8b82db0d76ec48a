package attend

import (
	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// In a run that selects, bound scores each decode row's old pages, shortlist picks the
// best for each KV head, and the coldest tier's decode reads those as its cold pages.

const (
	boundTaskWords = 4
	// scoreAlign is what shortlist loads at once.
	scoreAlign = 4
)

// selection is the part of a demand that is for picking pages. It is zero in runs that read all.
type selection struct{ boundWorkers int }

func (s selection) selects() bool { return s.boundWorkers > 0 }

// choice is a decode row's old pages.
type choice struct {
	// old is where tables lists them, and first where their scores and picks start.
	old          list
	first, picks int
	rule         pages.Rule
	// spared is the exact pages without the old ones, in the exact cache.
	spared list
}

func (r *run) selection(multiprocessors int) selection {
	if !r.selects {
		return selection{}
	}
	return selection{max(1, multiprocessors*r.bound.Constants["resident_blocks"]*r.bound.Constants["block_teams"]/r.kvHeads)}
}

// scoreStep is the most scores or picks of one KV head in a step.
func (w *work) scoreStep() int {
	return w.limits.Sequences * intmath.RoundUp(w.geometry.PagesOf(w.limits.Context), scoreAlign)
}

// addChoice follows a decode row's tables. In a compressed cache, all rows read their old pages
// through the picks, so a row that does not choose has them all listed.
func (w *work) addChoice(c *chunkWork) {
	first, end := w.sparsity.Old(w.geometry, c.Start)
	c.choice = choice{old: list{count: end - first}, first: w.scored, picks: c.Picks, rule: c.Rule}
	switch coldest := w.geometry.Coldest(); {
	case coldest != Exact:
		if c.old.start = c.cold[coldest].start; c.Picks == 0 {
			c.picks, c.rule = c.old.count, pages.Latest
		}
	case c.Picks > 0:
		c.old.start = c.exact.start + first
		c.spared = w.addPages(c.Exact, 0, span{0, first}, span{end, c.exact.count})
	}
	w.scored += intmath.RoundUp(c.old.count, scoreAlign)
}

// picked returns what a decode row reads in the launch that takes the picks, given what it would without them.
func (w *work) picked(c *chunkWork, exact tokens) (tokens, tokens) {
	size := w.geometry.PageTokens
	if c.spared.count > 0 {
		exact = tokens{c.spared.start * size, (c.spared.start-c.old.count)*size + c.Start + 1}
	}
	return between(c.first*size, (c.first+c.picks)*size), exact
}

func (w *work) reserveSelection(s *schedule) {
	sequences := min(w.rows, w.limits.Sequences)
	s.bounds, s.shortlists = w.reserveRecords(s.boundWorkers+sequences, boundTaskWords), w.reserveRecords(sequences, recordWords)
}

// planSelection cuts the pages to score into tasks of one size, so that ragged rows keep the GPU evenly busy.
func (w *work) planSelection(s *schedule) {
	scored := func(c *chunkWork) bool { return c.picks > 0 && c.rule == pages.Scored }
	total, rows := 0, 0
	for i := range w.chunks {
		if c := &w.chunks[i]; scored(c) {
			total, rows = total+c.old.count, rows+1
		}
	}
	// A row's last task is short. If there are workers enough, leave one for each, so that all tasks run at once.
	size := intmath.RoundUp(max(1, intmath.CeilDiv(total, max(s.boundWorkers-rows, intmath.CeilDiv(s.boundWorkers, 2)))), scoreAlign)
	tasks := 0
	for i := range w.chunks {
		c := &w.chunks[i]
		if c.picks > 0 {
			w.set(s.shortlists, i, c.first, c.old.count, c.first, c.picks, c.old.start, int(c.rule), c.Start, 0)
		}
		for done := 0; scored(c) && done < c.old.count; done += size {
			w.set(s.bounds, tasks, c.row, c.old.start+done, min(size, c.old.count-done), c.first+done)
			tasks++
		}
	}
}

func (c *Cache) launchSelection(r *run) error {
	w, s := r.work, r.schedule
	step := int32(w.scoreStep())
	err := r.bound.Launch(kernel.Grid{X: intmath.CeilDiv(s.bounds.count*r.kvHeads, r.bound.Constants["block_teams"])}, generated.BoundArgs{
		Queries: c.queries, Summaries: r.summaries.level(r.level), Tables: w.list(w.tables), Tasks: w.list(s.bounds), TaskCount: int32(s.bounds.count),
		Scores: c.scores, ScoreStep: step, KVHeads: int32(r.kvHeads), Group: int32(r.group()),
	})
	if err != nil {
		return err
	}
	return r.shortlist.Launch(kernel.Grid{X: s.shortlists.count, Y: r.kvHeads}, generated.ShortlistArgs{
		Jobs: w.list(s.shortlists), Tables: w.list(w.tables), Seeds: r.seedsFrom(r.level),
		Scores: c.scores, ScoreStep: step, Picks: c.picks, PickStep: step,
	})
}

// summarise records the pages that enter the coldest pool, from their exact form in source.
func (c *Cache) summarise(s *stack, source pool, first, levels int) error {
	jobs := s.work.encodes[len(s.tiers)-1]
	if !s.selects || jobs.count == 0 {
		return nil
	}
	grid := kernel.Grid{X: intmath.CeilDiv(jobs.count*s.kvHeads, s.summarise.Constants["block_warps"]), Y: levels}
	return s.summarise.Launch(grid, generated.SummariseArgs{
		Exact: source.base, ExactPageBytes: source.pageBytes, ExactLayerBytes: source.levelBytes,
		Summaries: s.summaries.level(first), SummaryLayerBytes: s.summaries.levelBytes,
		Jobs: s.work.list(jobs), JobCount: int32(jobs.count), KVHeads: int32(s.kvHeads),
	})
}
