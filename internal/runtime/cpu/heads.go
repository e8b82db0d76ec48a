package cpu

import (
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// projectHeads leaves the layer's queries, and its keys and values if it has any, ready for RoPE.
func (b *Backend) projectHeads(layer *model.Layer) {
	a := b.block
	queries, keys := a.Heads*a.HeadDim, a.KVHeads*a.HeadDim
	b.queries = vec.Grid{Data: b.qkv, Stride: queries + 2*keys}
	b.keys, b.values = b.queries.At(0, queries), b.queries.At(0, queries+keys)
	products := []product{{layer.Query, b.queries}, {layer.Key, b.keys}, {layer.Value, b.values}}
	b.showInputs(model.Query, b.normed, layer.Query.Cols)
	b.apply(b.normed, model.Query, products[:headProjections(&a.Attention)]...)
	b.addBias(b.queries, &layer.QueryBias)
	b.normHeads(b.queries, queries, &layer.QueryNorm)
	if a.Borrows {
		return
	}
	b.addBias(b.keys, &layer.KeyBias)
	b.addBias(b.values, &layer.ValueBias)
	if a.KeysAreValues || a.NormValues {
		b.eachRow((*worker).finishValues)
	}
	b.normHeads(b.keys, keys, &layer.KeyNorm)
	if b.observe != nil {
		b.observe(b.layer, b.qkv[:len(b.plan.rows)*b.queries.Stride])
	}
}

// headProjections returns how many of Query, Key and Value a layer has.
func headProjections(a *model.Attention) int {
	switch {
	case a.Borrows:
		return 1
	case a.KeysAreValues:
		return 2
	default:
		return 3
	}
}

func (w *worker) finishValues(row int) {
	a := w.block
	for h := range a.KVHeads {
		value := w.values.At(row, h*a.HeadDim).Data[:a.HeadDim]
		if a.KeysAreValues {
			copy(value, w.keys.At(row, h*a.HeadDim).Data)
		}
		if a.NormValues {
			scale(value, inverseRMS(value, w.shape.NormEps))
		}
	}
}
