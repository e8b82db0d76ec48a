package cpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/vec"
)

// pruner is empty unless the plan evicts tokens.
type pruner struct {
	heads []prunedHead
	// scored says that every head has its outlooks, and group is the most that one has.
	scored bool
	group  int
	// prune is the one under way.
	prune *batch.Prune
}

// prunedHead is a KV head in a layer with no window.
type prunedHead struct {
	*kvHead
	frequencies []float32
	outlooks    []kvplan.Outlook
	// unmap is the transpose of the key map's Queries.
	unmap vec.Panel
}

func newPruner(plan *kvplan.Plan, layers []model.Attention, c *cache) pruner {
	p := pruner{scored: true}
	if !plan.Sparsity.Evict.On() || plan.Geometry != plan.WithWindows(layers).Geometry {
		return p
	}
	for layer, heads := range plan.Heads {
		for i := 0; i < len(heads) && layers[layer].Window == 0; i++ {
			h := prunedHead{kvHead: &c.heads[layer][i], frequencies: layers[layer].RopeFrequencies, outlooks: heads[i].Outlooks}
			if m := heads[i].Map; m != nil {
				h.unmap = squarePanel(transposeSquare(m.Queries, len(m.Mean)), len(m.Mean))
			}
			p.heads, p.scored, p.group = append(p.heads, h), p.scored && len(h.outlooks) > 0, max(p.group, len(h.outlooks))
		}
	}
	return p
}

func transposeSquare(matrix []float32, dim int) []float32 {
	result := make([]float32, len(matrix))
	for i, v := range matrix {
		result[i%dim*dim+i/dim] = v
	}
	return result
}

func checkEviction(h *kvplan.Head, dim int) error {
	if f := h.Coldest().SharedByPage(); f != nil {
		return fmt.Errorf("format %s has a table or a basis in each page, so its tokens cannot be evicted", f.Name)
	}
	if slices.ContainsFunc(h.Outlooks, func(o kvplan.Outlook) bool { return len(o.Query) != dim || len(o.Spread) != dim/2 }) {
		return fmt.Errorf("the query centres are not those of head dim %d", dim)
	}
	return nil
}

func (b *Backend) checkPrunes(step *batch.Step) error {
	switch g := b.cache.geometry; {
	case len(step.Prunes) == 0:
		return nil
	case b.pruner.heads == nil:
		return errors.New("a step prunes, and the plan evicts no tokens")
	case !b.pruner.scored && slices.ContainsFunc(step.Prunes, func(p batch.Prune) bool { return p.Rule == pages.Scored }):
		return kvplan.ErrNoCentres
	default:
		return step.CheckPrunes(g, b.cache.pools[arenaOf(g.Coldest())].pages, b.limits)
	}
}

func (b *Backend) prunePages(step *batch.Step) {
	for i := range step.Prunes {
		b.pruner.prune = &step.Prunes[i]
		b.pool.run(len(b.pruner.heads), (*worker).pruneHead)
	}
}

// pruneHead ranks one KV head's candidates, and moves the best together. None moves to a
// later slot, so pages may be rewritten in place.
func (w *worker) pruneHead(task int) {
	h, p, size := &w.pruner.heads[task], w.pruner.prune, w.cache.geometry.PageTokens
	best := w.ranking.best[:len(p.From)*size]
	for i := range best {
		if best[i] = float32(i); p.Rule == pages.Random {
			best[i] = batch.Lot(p.Position, h.layer, h.number, i)
		}
	}
	if p.Rule == pages.Scored {
		w.scoreKeys(h, best)
	}
	kept, slot := newCutoff(best, w.ranking.sorted, len(p.To)*size), 0
	for i, score := range best {
		if !kept.keeps(score) {
			continue
		}
		for _, s := range [...]*side{&h.keys, &h.values} {
			w.cache.move(s, p.To[slot/size], slot%size, p.From[i/size], i%size)
		}
		slot++
	}
}

// move copies a token's bits between slots of the coldest pool.
func (c *cache) move(s *side, toPage int32, to int, fromPage int32, from int) {
	form := c.geometry.Tiers
	dst, src := c.stored(s, form, toPage), c.stored(s, form, fromPage)
	if packed := s.places[form].codec; packed != nil {
		packed.Move(dst, to, src, from)
		return
	}
	to, step := s.locate(to)
	from, _ = s.locate(from)
	for d := range s.headDim {
		*(*[2]byte)(dst[2*(to+d*step):]) = [2]byte(src[2*(from+d*step):])
	}
}
