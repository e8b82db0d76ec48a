package cpu

import (
	"math"

	"github.com/kerf/kerf/internal/runtime/cpu/vec"
	"github.com/kerf/kerf/internal/runtime/model"
)

// A sequence is cut into spans at fixed positions. Each span yields a partial
// and the partials are joined first to last, so the result is the same whether
// one thread computes them or many.
const (
	spanPages  = 16
	spanTokens = spanPages * pageTokens
)

// attend computes one piece for one KV head.
func (w *worker) attend(task int) {
	p, head := w.plan.pieces[task/w.shape.KVHeads], task%w.shape.KVHeads
	t, dim := p.tile, w.shape.HeadDim
	queries := t.tokens * w.group
	for q := range queries {
		copy(w.tileQueries.Row(q, dim), w.headOf(w.queries, t, head, q))
	}
	if p.span != allSpans {
		w.attendSpan(w.splitPartial(t, head, p.span), t, head, p.span)
		return
	}
	w.attendSpan(w.total, t, head, 0)
	for span := 1; span < t.spans(); span++ {
		w.attendSpan(w.latest, t, head, span)
		w.total.absorb(w.latest, queries, dim)
	}
	w.finish(w.total, t, head)
}

// joinSplit finishes one KV head of a tile whose spans were separate pieces.
func (w *worker) joinSplit(task int) {
	t, head := w.plan.splits[task/w.shape.KVHeads], task%w.shape.KVHeads
	total := w.splitPartial(t, head, 0)
	for span := 1; span < t.spans(); span++ {
		total.absorb(w.splitPartial(t, head, span), w.group, w.shape.HeadDim)
	}
	w.finish(total, t, head)
}

func (b *Backend) splitPartial(t *tile, head, span int) partial {
	return b.partials.from((t.firstPartial+span)*b.shape.Heads + head*b.group)
}

// headOf returns the part of a grid of heads that belongs to query q of a tile.
func (b *Backend) headOf(grid vec.Grid, t *tile, head, q int) []float32 {
	dim := b.shape.HeadDim
	return grid.At(t.row+q/b.group, (head*b.group+q%b.group)*dim).Row(0, dim)
}

func (w *worker) finish(total partial, t *tile, head int) {
	for q := range t.tokens * w.group {
		out, inverse := w.headOf(w.attended, t, head, q), 1/total.sums[q]
		for d, v := range total.outputs.Row(q, len(out)) {
			out[d] = v * inverse
		}
		w.cache.values.rotation.backward(out, w.spare)
	}
}

func (w *worker) attendSpan(result partial, t *tile, head, span int) {
	first := span * spanPages
	end := min(first+spanPages, t.ownPage()+1)
	queries, width := t.tokens*w.group, (end-first)*pageTokens
	for q := range queries {
		clear(w.scores.Row(q, width))
		clear(result.outputs.Row(q, vec.Pad(w.shape.HeadDim)))
	}
	for page := first; page < end; page++ {
		w.score(w.scores.At(0, (page-first)*pageTokens), t, head, page)
	}
	for q := range queries {
		scores := w.scores.Row(q, width)
		// Later slots of the own page may have scored anything, NaN included.
		for i := t.position + q/w.group + 1 - first*pageTokens; i < width; i++ {
			scores[i] = float32(math.Inf(-1))
		}
		result.peaks[q], result.sums[q] = w.ops.Exponentiate(scores)
	}
	for page := first; page < end; page++ {
		w.weigh(result.outputs, w.scores.At(0, (page-first)*pageTokens), t, head, page)
	}
}

// score adds the products of a tile's queries and a page's keys to scores.
func (w *worker) score(scores vec.Grid, t *tile, head, page int) {
	queries, dim := t.tokens*w.group, w.shape.HeadDim
	packed := w.open(&w.cache.keys, t, head, page)
	if packed {
		w.ops.Transpose(w.byChannel, w.byToken, dim)
		w.panel.Data = vec.Bytes(w.byChannel)
	}
	w.panel.Depth, w.panel.Width = dim, pageTokens
	w.ops.Accumulate(scores, w.tileQueries, queries, &w.panel)
	if packed {
		w.ops.ScaleColumns(scores, queries, &w.scales)
	}
}

// weigh adds a page's values, under the given weights, to outputs.
func (w *worker) weigh(outputs, weights vec.Grid, t *tile, head, page int) {
	queries := t.tokens * w.group
	if w.open(&w.cache.values, t, head, page) {
		w.ops.ScaleColumns(weights, queries, &w.scales)
	}
	w.panel.Depth, w.panel.Width = pageTokens, w.shape.HeadDim
	if page != t.ownPage() {
		w.ops.Accumulate(outputs, weights, queries, &w.panel)
		return
	}
	// A weight of zero would not hide a stale NaN, so later slots are not read.
	for token := range t.tokens {
		w.panel.Depth = t.position%pageTokens + token + 1
		w.ops.Accumulate(outputs.At(token*w.group, 0), weights.At(token*w.group, 0), w.group, &w.panel)
	}
}

// open points the panel at one side of a page. If that is packed, the panel is
// its expansion in byToken, which still lacks the scales.
func (w *worker) open(s *side, t *tile, head, page int) (packed bool) {
	w.panel.Data, w.panel.DType, w.panel.Next = w.stored(s, t, head, page), s.dtype, nil
	if page < t.ownPage() {
		w.panel.Next = w.stored(s, t, head, page+1)
	}
	if s.codebook == nil || !t.isCold(page) {
		return false
	}
	s.codebook.expand(w.byToken, &w.scales, w.panel.Data)
	w.panel.Data, w.panel.DType = vec.Bytes(w.byToken), model.F32
	return true
}

// stored returns one side of a page in the form in which a tile reads it.
func (b *Backend) stored(s *side, t *tile, head, page int) []byte {
	if t.isCold(page) {
		return b.cache.coldPage(s, t.chunk.Cold[page], b.slot(head))
	}
	return b.cache.exactPage(s, t.chunk.Exact[page], b.slot(head))
}
