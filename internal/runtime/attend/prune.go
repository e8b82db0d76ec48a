package attend

import (
	"cmp"
	"errors"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	// mostScratchPages bounds the pages that are restored at once, for foresee to read.
	mostScratchPages = 512
	// scoredLevels is how many layers of the longest context the scores have room for.
	scoredLevels = 4
)

// pruning is the lists of one batch.Prune, in a buffer that they all use in turn.
type pruning struct {
	*batch.Prune
	buffer
	shortlist, from, to list
	// reads pairs each page's exact or scratch form with its cold one.
	reads list
	// pieceLength is the most pages in one launch of foresee.
	pieceLength int
}

func (c *Cache) newPruning() *pruning {
	longest := c.geometry.PagesOf(c.limits.Context)
	p := &pruning{pieceLength: longest}
	if c.geometry.Tiers > 0 {
		p.pieceLength = min(intmath.CeilDiv(longest, 2), mostScratchPages)
	}
	p.words = make([]int32, 0, 4*longest+4*recordWords)
	return p
}

// Prune launches a step's prunings. They are too rare to need a graph.
func (c *Cache) Prune(step *batch.Step) error {
	if len(step.Prunes) > 0 && c.pruning == nil {
		return errors.New("the plan evicts no tokens, and the step prunes")
	}
	if err := step.CheckPrunes(c.geometry, *c.counts.Of(c.geometry.Coldest()), c.limits); err != nil {
		return err
	}
	for i := range step.Prunes {
		if err := c.planPruning(&step.Prunes[i]); err != nil {
			return err
		}
		for _, s := range c.stacks {
			if err := c.pruneStack(s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Cache) planPruning(prune *batch.Prune) error {
	p, g := c.pruning, c.geometry
	p.Prune, p.words = prune, p.words[:0]
	p.shortlist = p.reserveRecords(1, recordWords)
	p.set(p.shortlist, 0, 0, len(p.From)*g.PageTokens, 0, len(p.To)*g.PageTokens, -1, int(p.Rule), p.Position, 0)
	p.from, p.to, p.reads = p.add(p.From), p.add(p.To), p.reserveRecords(len(p.From), 2)
	for i, page := range p.From {
		exact := int(page)
		if g.Tiers > 0 {
			exact = i % p.pieceLength
		}
		p.set(p.reads, i, exact, int(page))
	}
	return p.upload(c.dev)
}

// pruneStack takes as many levels at a time as there is room for the scores of.
func (c *Cache) pruneStack(s *stack) error {
	if s.work.sliding {
		return nil
	}
	tokens := len(c.pruning.From) * c.geometry.PageTokens
	levels := c.scoreWords / (s.kvHeads * tokens)
	for first := 0; first < len(s.runs); first += levels {
		runs := s.runs[first:min(first+levels, len(s.runs))]
		for i, r := range runs {
			if err := c.scoreTokens(r, c.scores.Add(4*int64(i*s.kvHeads*tokens))); err != nil {
				return err
			}
		}
		if err := c.keepBest(s, first, len(runs)); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cache) scoreTokens(r *run, scores kernel.Ptr) error {
	p, size := c.pruning, c.geometry.PageTokens
	if p.Rule != pages.Scored {
		return nil
	}
	if r.outlooks == 0 {
		return errors.New("the plan has no centres to prune by")
	}
	for first := 0; first < len(p.From); first += p.pieceLength {
		if err := c.foresee(r, first, min(p.pieceLength, len(p.From)-first)); err != nil {
			return err
		}
	}
	tokens := int32(len(p.From) * size)
	return r.compare.Launch(kernel.Grid{X: r.kvHeads}, generated.CompareArgs{
		Raw: c.rawScores, Scores: scores, ScoreStep: tokens, Count: tokens, Queries: int32(r.outlookQueries),
	})
}

// foresee scores some of the candidates' pages. Cold keys are restored first, so one kernel serves every format.
func (c *Cache) foresee(r *run, first, count int) error {
	p, size, source := c.pruning, c.geometry.PageTokens, r.exact.from(r.level)
	jobs := list{start: p.reads.start + 2*first, count: count}
	if c.geometry.Tiers > 0 {
		t := &r.tiers[len(r.tiers)-1]
		source.base = c.scratch
		grid, args := c.transfer(r.stack, t.restore.Kernel, jobs, source, t.cold.from(r.level), 1)
		grid.Y, args.Jobs = 1, p.list(jobs) // keys alone
		if err := t.restore.Launch(grid, generated.RestoreArgs(args)); err != nil {
			return err
		}
	}
	return r.foresee.Launch(kernel.Grid{X: count * size / kernel.TileTokens, Y: r.kvHeads}, generated.ForeseeArgs{
		Exact: source.base, ExactPageBytes: source.pageBytes, Jobs: p.list(jobs), Outlooks: r.outlooks,
		Frequencies: r.frequencies, RopeSpan: int32(len(r.layer.RopeFrequencies)), Position: int32(p.Position), Maps: r.maps, Mapped: r.mapped(),
		Raw: c.rawScores.Add(4 * int64(first*size)), ScoreStep: int32(len(p.From) * size),
		KVHeads: int32(r.kvHeads), Queries: int32(r.outlookQueries),
	})
}

func (c *Cache) keepBest(s *stack, first, levels int) error {
	p, size, coldest := c.pruning, c.geometry.PageTokens, s.pool(c.geometry.Coldest())
	kept := int32(len(p.To) * size)
	err := s.shortlist.Launch(kernel.Grid{X: 1, Y: levels * s.kvHeads}, generated.ShortlistArgs{
		Jobs: p.list(p.shortlist), Seeds: s.seedsFrom(first),
		Scores: c.scores, ScoreStep: int32(len(p.From) * size), Picks: c.picks, PickStep: kept,
	})
	if err != nil {
		return err
	}
	return s.compact.Launch(kernel.Grid{X: s.kvHeads, Y: levels}, generated.CompactArgs{
		Pool: coldest.level(first), PageBytes: coldest.pageBytes, LayerBytes: coldest.levelBytes,
		TileBytes: int32(s.coldest().Cold.TileBytes), PageTiles: int32(size / kernel.TileTokens),
		FieldBits: int32(s.fieldBits), Owners: s.owners, Places: s.places,
		From: p.list(p.from), To: p.list(p.to), Picks: c.picks, Tokens: kept, KVHeads: int32(s.kvHeads),
	})
}

// uploadFields tells compact where the bits of a stack's tokens lie.
func (c *Cache) uploadFields(s *stack) error {
	f := fieldsOf(&s.coldest().Cold)
	var errs [2]error
	s.fieldBits = f.bits
	s.owners, errs[0] = upload(c, f.owners)
	s.places, errs[1] = upload(c, f.places)
	return cmp.Or(errs[:]...)
}

// packOutlooks lays the heads' outlooks out for foresee, which gives each channel half of its pair's length.
func packOutlooks(heads []kvplan.Head, span int) (packed []float32) {
	for _, head := range heads {
		for _, o := range head.Outlooks {
			packed = append(packed, o.Query...)
			for channel := range o.Query {
				pair := channel / 2
				if channel < 2*span {
					pair = channel % span
				}
				packed = append(packed, o.Spread[pair]/2)
			}
		}
	}
	return packed
}
