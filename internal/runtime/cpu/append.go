package cpu

import (
	"math"

	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/vec"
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
	dim, r, pageTokens := w.shape.HeadDim, w.plan.rows[row], w.cache.geometry.PageTokens
	table, page := w.rope.Row(row, dim), r.chunk.Exact[r.position/pageTokens]
	store := func(s *side, x []float32) {
		s.rotation.Forward(x)
		s.put(w.cache.stored(s, exact, page), r.position%pageTokens, x)
	}
	for h := range w.shape.KVHeads {
		head := w.kvHead(h)
		queries := vec.Grid{Data: w.queries.At(row, h*w.group*dim).Data, Stride: dim}
		key := w.keys.At(row, h*dim).Row(0, dim)
		for q := range w.group {
			applyRope(queries.Row(q, dim), table, w.shape.ScoreScale)
		}
		applyRope(key, table, 1)
		if m := head.keyMap; m != nil {
			for d, mean := range m.mean {
				key[d] -= mean
			}
			w.transform(vec.Grid{Data: key}, 1, &m.keys)
			w.transform(queries, w.group, &m.queries)
		}
		for q := range w.group {
			head.keys.rotation.Query(queries.Row(q, dim))
		}
		store(&head.keys, key)
		store(&head.values, w.values.At(row, h*dim).Row(0, dim))
	}
}

// keyMap is a kvplan.KeyMap whose matrices have the slack that panels need.
type keyMap struct {
	mean          []float32
	keys, queries vec.Panel
}

func newKeyMap(m *kvplan.KeyMap) *keyMap {
	if m == nil {
		return nil
	}
	panel := func(matrix []float32) vec.Panel {
		data := make([]float32, len(matrix)+vec.Slack/4)
		copy(data, matrix)
		return vec.Panel{Data: vec.Bytes(data), DType: vec.F32, Depth: len(m.Mean), Width: len(m.Mean)}
	}
	return &keyMap{m.Mean, panel(m.Keys), panel(m.Queries)}
}

// transform replaces each row of x with its product with a square matrix.
func (w *worker) transform(x vec.Grid, rows int, matrix *vec.Panel) {
	for r := range rows {
		clear(w.mapped.Row(r, vec.Pad(matrix.Width)))
	}
	w.ops.Accumulate(w.mapped, x, rows, matrix)
	for r := range rows {
		copy(x.Row(r, matrix.Width), w.mapped.Row(r, matrix.Width))
	}
}
