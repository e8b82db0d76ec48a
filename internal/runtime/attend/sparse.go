package attend

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/loading"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// sparse is what a stack needs to select pages or to evict tokens.
type sparse struct {
	selects bool
	// summaries is numbered as the coldest pool is.
	summaries pool
	// seeds is i32 [level][KV head], for the random rule.
	seeds kernel.Ptr
	// These are the fields of the coldest pool.
	fieldBits      int
	owners, places kernel.Ptr

	summarise generated.Summarise
	bound     generated.Bound
	foresee   generated.Foresee
	compare   generated.Compare
	shortlist generated.Shortlist
	compact   generated.Compact
}

func (s *stack) seedsFrom(level int) kernel.Ptr { return s.seeds.Add(4 * int64(level*s.kvHeads)) }

func (c *Cache) evicts(s *stack) bool { return c.pruning != nil && !s.work.sliding }

// inL1 has a kernel loaded with a large L1, which holds bound's loads in flight and shortlist's scores.
func inL1[K any](open loading.Binding[K]) loading.Binding[K] {
	return func(dev kernel.Device, lib *kernel.Library, name string) (K, error) {
		return open(withL1{dev}, lib, name)
	}
}

func (l *loader) loadSparse(s *stack, evicts bool) {
	names := &s.coldest().Sparse
	if s.selects || evicts {
		s.shortlist = load(l, inL1(generated.LoadShortlist), names.Shortlist)
	}
	if s.selects {
		s.summarise = load(l, generated.LoadSummarise, names.Summarise, "block_warps")
		s.bound = load(l, inL1(generated.LoadBound), names.Bound, "block_teams", "resident_blocks")
	}
	if evicts && names.Compact == "" && l.err == nil {
		l.err = fmt.Errorf("tokens cannot be evicted from pages of %s keys and %s values", s.coldest().Keys, s.coldest().Values)
	}
	if evicts {
		s.foresee, s.compare = load(l, generated.LoadForesee, names.Foresee), load(l, generated.LoadCompare, names.Compare)
		s.compact = load(l, generated.LoadCompact, names.Compact)
	}
}

// checkSparsity refuses what would make a kernel leave its buffers, or read a page twice.
func checkSparsity(layers []model.Attention, plan *kvplan.Plan) error {
	g, s := plan.Geometry, &plan.Sparsity
	for i, layer := range layers {
		first := &plan.Heads[i][0]
		misfit := func(h kvplan.Head) bool {
			return h.Selects != first.Selects || len(h.Outlooks) != len(first.Outlooks) ||
				slices.ContainsFunc(h.Outlooks, func(o kvplan.Outlook) bool { return len(o.Query) != layer.HeadDim || 2*len(o.Spread) != layer.HeadDim })
		}
		if slices.ContainsFunc(plan.Heads[i], misfit) ||
			first.Selects && (layer.Window > 0 || g.Tiers > 0 && (s.SinkPages > g.SinkPages || s.RecentPages > g.RecentPages)) {
			return fmt.Errorf("the plan's selection or eviction does not fit layer %d", i)
		}
	}
	return nil
}

// sizeSparse returns the words of the scores, of which there are as many picks, and of the raw scores.
func (c *Cache) sizeSparse() (scores, raw int) {
	longest := intmath.RoundUp(c.limits.Context, c.geometry.PageTokens)
	for _, r := range slices.Concat(c.runs...) {
		if r.selects {
			scores = max(scores, r.kvHeads*r.work.scoreStep())
		}
		if c.evicts(r.stack) {
			scores, raw = max(scores, scoredLevels*r.kvHeads*longest), max(raw, r.kvHeads*r.outlookQueries*longest)
		}
		if c.evicts(r.stack) && c.geometry.Tiers > 0 {
			c.scratchBytes = max(c.scratchBytes, int64(c.pruning.pieceLength)*r.pageBytes(Exact))
		}
	}
	return scores, raw
}

func (c *Cache) uploadSparse(plan *kvplan.Plan) (err error) {
	for _, s := range c.stacks {
		if !s.selects && !c.evicts(s) {
			continue
		}
		var seeds []int32
		for _, r := range s.runs {
			for head := range r.kvHeads {
				seeds = append(seeds, int32(batch.LotSeed(r.layerNumber, plan.HeadNumber(r.layerNumber, r.firstKVHead+head))))
			}
			if err == nil && c.evicts(s) && r.outlookQueries > 0 {
				r.outlooks, err = upload(c, packOutlooks(plan.Heads[r.layerNumber][r.firstKVHead:][:r.kvHeads], len(r.layer.RopeFrequencies)))
			}
		}
		if err == nil {
			s.seeds, err = upload(c, seeds)
		}
		if c.evicts(s) {
			err = cmp.Or(err, c.uploadFields(s))
		}
	}
	return err
}
