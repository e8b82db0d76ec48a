package cpu

import (
	"math"

	"github.com/kerf/kerf/internal/runtime/cpu/vec"
)

// prepareRope computes a row's cosines, then its sines, for all layers to use.
func (w *worker) prepareRope(row int) {
	pairs := w.shape.HeadDim / 2
	table := w.rope.Row(row, 2*pairs)
	position := float32(w.plan.rows[row].position)
	for i, frequency := range w.shape.RopeFrequencies {
		sin, cos := math.Sincos(float64(position * frequency))
		table[i], table[pairs+i] = float32(cos), float32(sin)
	}
}

func applyRope(x, table []float32, scale float32) {
	pairs := len(x) / 2
	for i := range pairs {
		a, b, cos, sin := x[i], x[pairs+i], table[i], table[pairs+i]
		x[i], x[pairs+i] = (a*cos-b*sin)*scale, (b*cos+a*sin)*scale
	}
}

// appendRow writes a row's keys and values, and brings its queries into the
// keys' basis.
func (w *worker) appendRow(row int) {
	dim, keys, values := w.shape.HeadDim, &w.cache.keys, &w.cache.values
	table := w.rope.Row(row, dim)
	for head := range w.shape.Heads {
		query := w.queries.At(row, head*dim).Row(0, dim)
		applyRope(query, table, w.shape.ScoreScale)
		keys.rotation.forward(query, w.spare, 1)
	}
	r := w.plan.rows[row]
	page, token := r.chunk.Exact[r.position/pageTokens], r.position%pageTokens
	for head := range w.shape.KVHeads {
		key, value := w.keys.At(row, head*dim).Row(0, dim), w.values.At(row, head*dim).Row(0, dim)
		applyRope(key, table, 1)
		keys.store(w.cache.exactPage(keys, page, w.slot(head)), token, key, w.spare)
		values.store(w.cache.exactPage(values, page, w.slot(head)), token, value, w.spare)
	}
}

// encodePage makes the cold form of one KV head of a page that the step filled.
func (w *worker) encodePage(task int) {
	fill, slot := w.plan.fills[task/w.shape.KVHeads], w.slot(task%w.shape.KVHeads)
	for _, s := range [...]*side{&w.cache.keys, &w.cache.values} {
		exact, cold := w.cache.exactPage(s, fill.exact, slot), w.cache.coldPage(s, fill.cold, slot)
		if s.codebook == nil {
			copy(cold, exact)
			continue
		}
		size := pageTokens * s.headDim
		if s.byChannel {
			vec.Widen(w.byChannel[:size], exact, s.dtype)
		} else {
			vec.Widen(w.byToken[:size], exact, s.dtype)
			w.ops.Transpose(w.byChannel, w.byToken, s.headDim)
		}
		s.codebook.encode(w.ops, &w.encoder, cold, w.byChannel[:size])
	}
}

// slot returns the place in a page of one of the current layer's KV heads.
func (b *Backend) slot(head int) int { return b.layer*b.shape.KVHeads + head }
