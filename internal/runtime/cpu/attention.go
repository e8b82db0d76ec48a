package cpu

import (
	"math"

	"github.com/kerf/kerf/internal/codec"
	"github.com/kerf/kerf/internal/vec"
)

// A sequence is cut into spans at fixed positions. Each span yields a partial
// and the partials are joined first to last, so the result is the same whether
// one thread computes them or many.
const (
	spanBlocks = 16
	spanTokens = spanBlocks * blockTokens
)

// attend computes one piece for one KV head.
func (w *worker) attend(task int) {
	p, head := w.plan.pieces[task/w.block.KVHeads], task%w.block.KVHeads
	t, dim := w.narrowed(p.tile, head), w.block.HeadDim
	queries, first := t.tokens*w.block.group, w.firstSeen(t.position)/spanTokens
	if p.span != allSpans && (p.span < first || p.span >= t.spans()) {
		return
	}
	for q := range queries {
		copy(w.tileQueries.Row(q, dim), w.headOf(w.queries, t, head, q))
	}
	if p.span != allSpans {
		w.attendSpan(w.splitPartial(t, head, p.span), t, head, p.span)
		return
	}
	w.attendSpan(w.total, t, head, first)
	for span := first + 1; span < t.spans(); span++ {
		w.attendSpan(w.latest, t, head, span)
		w.total.absorb(w.latest, queries, dim)
	}
	w.finish(w.total, t, head)
}

// joinSplit finishes one KV head of a tile whose spans were separate pieces.
func (w *worker) joinSplit(task int) {
	head := task % w.block.KVHeads
	t := w.narrowed(w.plan.splits[task/w.block.KVHeads], head)
	first := w.firstSeen(t.position) / spanTokens
	total := w.splitPartial(t, head, first)
	for span := first + 1; span < t.spans(); span++ {
		total.absorb(w.splitPartial(t, head, span), w.block.group, w.block.HeadDim)
	}
	w.finish(total, t, head)
}

func (b *Backend) splitPartial(t *tile, head, span int) partial {
	return b.partials.from((t.firstPartial+span)*b.block.Heads + head*b.block.group)
}

// headOf returns the part of a grid of heads that belongs to query q of a tile.
func (b *Backend) headOf(grid vec.Grid, t *tile, head, q int) []float32 {
	dim := b.block.HeadDim
	return grid.At(t.row+q/b.block.group, (head*b.block.group+q%b.block.group)*dim).Row(0, dim)
}

func (w *worker) finish(total partial, t *tile, head int) {
	for q := range t.tokens * w.block.group {
		out, inverse := w.headOf(w.attended, t, head, q), 1/total.sums[q]
		for d, v := range total.outputs.Row(q, len(out)) {
			out[d] = v * inverse
		}
		w.kvHead(head).values.rotation.Backward(out)
	}
}

// firstSeen returns the earliest position that a token sees in the current layer.
func (b *Backend) firstSeen(position int) int {
	if b.block.Window == 0 {
		return 0
	}
	return max(0, position+1-b.block.Window)
}

// seen returns which of count tokens from position start a token sees: first to end-1.
func (b *Backend) seen(position, start, count int) (first, end int) {
	return max(b.firstSeen(position)-start, 0), min(position+1-start, count)
}

func (w *worker) attendSpan(result partial, t *tile, head, span int) {
	first := max(span*spanBlocks, w.firstSeen(t.position)/blockTokens)
	end := min((span+1)*spanBlocks, t.ownBlock()+1)
	queries, width, stored := t.tokens*w.block.group, (end-first)*blockTokens, w.kvHead(head)
	for q := range queries {
		clear(w.scores.Row(q, width))
		clear(result.outputs.Row(q, vec.Pad(w.block.HeadDim)))
	}
	for block := first; block < end; block++ {
		w.score(w.scores.At(0, (block-first)*blockTokens), t, &stored.keys, block)
	}
	for q := range queries {
		from, to := w.seen(t.position+q/w.block.group, first*blockTokens, width)
		result.peaks[q], result.sums[q] = w.exponentiate(w.scores.Row(q, width), from, to)
	}
	for block := first; block < end; block++ {
		w.weigh(result.outputs, w.scores.At(0, (block-first)*blockTokens), t, &stored.values, block)
	}
}

// exponentiate turns scores first to end-1 into weights. It covers only the
// blocks that hold them, so that the sum does not depend on the tile.
func (w *worker) exponentiate(scores []float32, first, end int) (peak, sum float32) {
	hidden := float32(math.Inf(-1))
	if first >= end {
		return hidden, 0
	}
	blocks := scores[first/blockTokens*blockTokens:]
	if w.block.SoftCap != 0 {
		w.ops.SoftCap(blocks, w.block.SoftCap)
	}
	for i := range first % blockTokens {
		blocks[i] = hidden
	}
	// Later slots of the own block may have scored anything, NaN included.
	for i := end; i < len(scores); i++ {
		scores[i] = hidden
	}
	return w.ops.Exponentiate(blocks)
}

// score adds the products of a tile's queries and a block of keys to scores.
// Keys of low rank have fewer channels than the queries.
func (w *worker) score(scores vec.Grid, t *tile, keys *side, block int) {
	channels, expanded := w.open(keys, t, block)
	if expanded {
		w.ops.Transpose(w.byChannel, w.byToken, channels)
		w.panel.Data = vec.Bytes(w.byChannel)
	}
	w.panel.Depth, w.panel.Width = channels, blockTokens
	w.ops.Accumulate(scores, w.tileQueries, t.tokens*w.block.group, &w.panel)
}

// weigh adds a block of values, under the given weights, to outputs.
func (w *worker) weigh(outputs, weights vec.Grid, t *tile, values *side, block int) {
	w.panel.Width, _ = w.open(values, t, block)
	if block != t.ownBlock() && w.firstSeen(t.position+t.tokens-1) <= block*blockTokens {
		w.panel.Depth = blockTokens
		w.ops.Accumulate(outputs, weights, t.tokens*w.block.group, &w.panel)
		return
	}
	// A weight of zero would not hide a stale NaN, so unseen slots are not read.
	data := w.panel.Data
	for token := range t.tokens {
		if first, end := w.seen(t.position+token, block*blockTokens, blockTokens); first < end {
			w.panel.Data, w.panel.Depth = data[first*w.panel.Width*w.panel.DType.Size():], end-first
			w.ops.Accumulate(outputs.At(token*w.block.group, 0), weights.At(token*w.block.group, first), w.block.group, &w.panel)
		}
	}
}

// open points the panel at a block of one side. If that is packed, the panel is
// its expansion in byToken.
func (w *worker) open(s *side, t *tile, block int) (channels int, expanded bool) {
	data, c, first := w.find(s, t, block)
	w.panel.Data, w.panel.DType, w.panel.Next = data, s.dtype, nil
	if block < t.ownBlock() {
		w.panel.Next, _, _ = w.find(s, t, block+1)
	}
	if c == nil {
		return s.headDim, false
	}
	c.Expand(vec.Grid{Data: w.byToken, Stride: c.Width()}, data, first, w.scratch)
	w.panel.Data, w.panel.DType = vec.Bytes(w.byToken), vec.F32
	return c.Width(), true
}

// find returns a block as a tile reads it: its 16-bit values, or else its packed
// page, with the codec and the block's first token in the page.
func (b *Backend) find(s *side, t *tile, block int) (data []byte, c *codec.Codec, first int) {
	page, first := t.pageNumber(block*blockTokens/b.cache.geometry.PageTokens), block*blockTokens%b.cache.geometry.PageTokens
	form := t.formOf(page)
	data, c = b.cache.stored(s, form, tableOf(t.chunk, s.exactArena+form)[page]), s.places[form].codec
	if c == nil {
		data = data[2*first*s.headDim:]
	}
	return data, c, first
}
