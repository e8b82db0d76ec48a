package cpu

import (
	"encoding/binary"
	"math"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// A token that selects attends as if its sequence had only the pages that it reads.

// selector is a worker's scratch space for page selection.
type selector struct {
	// weights multiply a summary's maxima, then its minima. levels has the same order.
	weights, levels []float32
	scores, sorted  []float32
	// narrow is the tile that narrowed last returned.
	narrow tile
}

func newSelector(c *cache, dim, context int) selector {
	if !c.sparsity.Select.On() {
		return selector{}
	}
	count := c.geometry.PagesOf(context)
	return selector{weights: make([]float32, 2*dim), levels: make([]float32, vec.Pad(2*dim)), scores: make([]float32, count), sorted: make([]float32, count)}
}

// summary returns that of a head's page in the coldest pool.
func (c *cache) summary(head *kvHead, page int32) []byte {
	pool := &c.pools[arenaOf(c.geometry.Coldest())]
	return pool.data[int(page)*pool.pageBytes+head.summary.offset:][:head.summary.bytes]
}

// selects reports whether the current layer does.
func (b *Backend) selects() bool { return b.kvHead(0).summary.bytes > 0 }

// summarisePage records one KV head of a page that enters the coldest pool, from the form before.
func (w *worker) summarisePage(task int) {
	fill, head := w.plan.summaries[task/w.block.KVHeads], w.kvHead(task%w.block.KVHeads)
	dim, form := w.block.HeadDim, max(w.cache.geometry.Tiers-1, exact)
	w.page = w.page[:w.cache.geometry.PageTokens*dim]
	w.readPage(&head.keys, form, w.cache.stored(&head.keys, form, fill.from))
	ranges, largest := w.selector.levels[:2*dim], float32(0)
	for token := range w.cache.geometry.PageTokens {
		key := w.page[token*dim:][:dim]
		head.keys.rotation.Backward(key)
		for d, x := range key {
			if token == 0 {
				ranges[d], ranges[dim+d] = x, x
			}
			ranges[d], ranges[dim+d], largest = max(ranges[d], x), min(ranges[dim+d], x), max(largest, x, -x)
		}
	}
	summary, scale := w.cache.summary(head, fill.to), largest/kernel.SummaryPeak
	for i, x := range ranges {
		level := 0.0
		if scale > 0 && i < dim {
			level = math.Ceil(float64(x / scale))
		} else if scale > 0 {
			level = math.Floor(float64(x / scale))
		}
		summary[i] = byte(kernel.SummaryZero + int(min(max(level, -kernel.SummaryPeak), kernel.SummaryPeak)))
	}
	binary.LittleEndian.PutUint32(summary[2*dim:], math.Float32bits(scale))
}

// pickedPages returns the numbers of the old pages that a tile reads for one KV head.
func (b *Backend) pickedPages(t *tile, head int) []int32 {
	return b.plan.picks[t.firstPick*b.block.KVHeads+head*t.chunk.Picks:][:t.chunk.Picks]
}

// pickPages lists the best of a tile's old pages for one KV head, in order.
func (w *worker) pickPages(task int) {
	t, head := w.plan.choosers[task/w.block.KVHeads], task%w.block.KVHeads
	first, end := w.cache.sparsity.Old(w.cache.geometry, t.position)
	scores, picks := w.selector.scores[:end-first], w.pickedPages(t, head)[:0]
	w.scorePages(scores, t, head, first)
	best := newCutoff(scores, w.selector.sorted, t.chunk.Picks)
	for i, score := range scores {
		if best.keeps(score) {
			picks = append(picks, int32(first+i))
		}
	}
}

// scorePages gives the highest score in place of NaN, so that a damaged page shows in the result.
func (w *worker) scorePages(scores []float32, t *tile, head, first int) {
	dim, table := w.block.HeadDim, t.chunk.Table(w.cache.geometry.Coldest())[first:]
	weights, levels, stored := w.groupWeights(t, head), w.selector.levels[:2*dim], w.kvHead(head)
	for i := range scores {
		switch t.chunk.Rule {
		case pages.Latest:
			scores[i] = float32(i)
		case pages.Random:
			scores[i] = batch.Lot(t.position, stored.layer, stored.number, i)
		default:
			summary := w.cache.summary(stored, table[i])
			w.ops.Integers(w.selector.levels[:vec.Pad(2*dim)], summary, 8)
			scale := math.Float32frombits(binary.LittleEndian.Uint32(summary[2*dim:]))
			if scores[i] = scale * blas32.Implementation().Sdot(2*dim, weights, 1, levels, 1); math.IsNaN(float64(scores[i])) {
				scores[i] = math.MaxFloat32
			}
		}
	}
}

// groupWeights adds up the positive channels of a KV head's queries, and the negative ones. Their
// product with a summary is the sum, over the queries, of the most that a key of the page could score.
func (w *worker) groupWeights(t *tile, head int) []float32 {
	dim := w.block.HeadDim
	weights, query := w.selector.weights[:2*dim], w.selector.levels[:dim]
	clear(weights)
	for q := range w.block.group {
		copy(query, w.headOf(w.queries, t, head, q))
		w.kvHead(head).keys.rotation.Backward(query)
		for d, x := range query {
			weights[d], weights[dim+d] = weights[d]+max(x, 0), weights[dim+d]+min(x, 0)
		}
	}
	return weights
}

// narrowed returns a tile without the pages that one KV head of the current layer leaves out.
func (w *worker) narrowed(t *tile, head int) *tile {
	if t.chunk.Picks == 0 || !w.selects() {
		return t
	}
	first, end := w.cache.sparsity.Old(w.cache.geometry, t.position)
	n := &w.selector.narrow
	*n = *t
	n.picked, n.firstOld, n.leftOut = w.pickedPages(t, head), first, end-first-t.chunk.Picks
	n.position -= n.leftOut * w.cache.geometry.PageTokens
	return n
}

// pageNumber returns the sequence's number for one of the pages that the tile reads.
func (t *tile) pageNumber(page int) int {
	switch pick := page - t.firstOld; {
	case pick < 0:
		return page
	case pick < len(t.picked):
		return int(t.picked[pick])
	}
	return page + t.leftOut
}

// planSelection lists the tiles that pick, and the pages to summarise.
func (p *plan) planSelection(step *batch.Step, g pages.Geometry) {
	p.choosers, p.summaries = p.choosers[:0], p.summaries[:0]
	picks := 0
	for i := range p.tiles {
		if t := &p.tiles[i]; t.chunk.Picks > 0 {
			t.firstPick, picks, p.choosers = picks, picks+t.chunk.Picks, append(p.choosers, t)
		}
	}
	if g.Tiers > 0 {
		p.summaries = append(p.summaries, p.fills[arenaOf(g.Tiers-1)]...)
		return
	}
	for i := range step.Chunks {
		c := &step.Chunks[i]
		for page := c.Start / g.PageTokens; page < min((c.Start+len(c.Tokens))/g.PageTokens, len(c.Exact)); page++ {
			p.summaries = append(p.summaries, fill{c.Exact[page], c.Exact[page]})
		}
	}
}

// reserveSelection makes room for planSelection.
func (p *plan) reserveSelection(shape extent, limits batch.Limits, g pages.Geometry) {
	p.choosers, p.summaries = make([]*tile, 0, limits.Sequences), make([]fill, 0, limits.Rows)
	p.picks = make([]int32, limits.Sequences*shape.kvHeads*g.PagesOf(limits.Context))
}
