package cpu

import (
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/vec"
)

// appendRow brings a row's queries into the keys' basis, and writes its keys and values if it has any.
func (w *worker) appendRow(row int) {
	a, table := w.block, w.ropeTable(row)
	for h := range a.KVHeads {
		head, queries := w.kvHead(h), vec.Grid{Data: w.queries.At(row, h*a.group*a.HeadDim).Data, Stride: a.HeadDim}
		for q := range a.group {
			applyRope(queries.Row(q, a.HeadDim), table, a.ScoreScale)
		}
		if head.keyMap != nil {
			w.transform(queries, a.group, &head.keyMap.queries)
		}
		for q := range a.group {
			head.keys.rotation.Query(queries.Row(q, a.HeadDim))
		}
		if !a.Borrows {
			w.appendHead(row, h, table)
		}
	}
}

func (w *worker) appendHead(row, h int, table []float32) {
	dim, r, pageTokens := w.block.HeadDim, &w.plan.rows[row], w.cache.geometry.PageTokens
	head, key := w.kvHead(h), w.keys.At(row, h*dim).Row(0, dim)
	page := tableOf(r.chunk, head.keys.exactArena)[r.position/pageTokens]
	store := func(s *side, x []float32) {
		s.rotation.Forward(x)
		s.put(w.cache.stored(s, exact, page), r.position%pageTokens, x)
	}
	applyRope(key, table, 1)
	if m := head.keyMap; m != nil {
		for d, mean := range m.mean {
			key[d] -= mean
		}
		w.transform(vec.Grid{Data: key}, 1, &m.keys)
	}
	store(&head.keys, key)
	store(&head.values, w.values.At(row, h*dim).Row(0, dim))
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
	return &keyMap{m.Mean, squarePanel(m.Keys, len(m.Mean)), squarePanel(m.Queries, len(m.Mean))}
}

func squarePanel(matrix []float32, dim int) vec.Panel {
	data := make([]float32, len(matrix)+vec.Slack/4)
	copy(data, matrix)
	return vec.Panel{Data: vec.Bytes(data), DType: vec.F32, Depth: dim, Width: dim}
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
