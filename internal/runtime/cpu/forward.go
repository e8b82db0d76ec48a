package cpu

import (
	"math"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// forward runs the planned rows through every layer. It leaves the input of
// the output projection in normed.
func (b *Backend) forward() {
	rows, kvHeads := len(b.plan.rows), b.shape.KVHeads
	b.pool.run(rows, (*worker).embed)
	for b.layer = range b.weights.Layers {
		layer := &b.weights.Layers[b.layer]
		b.normalizeRows(&layer.AttentionNorm)
		b.showInputs(model.Query, b.normed, layer.Query.Cols)
		b.apply(b.normed, model.Query, product{layer.Query, b.queries}, product{layer.Key, b.keys}, product{layer.Value, b.values})
		if b.observe != nil {
			b.observe(b.layer, b.qkv.Data[:rows*b.qkv.Stride])
		}
		b.pool.run(rows, (*worker).appendRow)
		for b.form = range b.plan.fills {
			b.pool.run(len(b.plan.fills[b.form])*kvHeads, (*worker).encodePage)
		}
		b.pool.run(len(b.plan.pieces)*kvHeads, (*worker).attend)
		b.pool.run(len(b.plan.splits)*kvHeads, (*worker).joinSplit)
		b.showInputs(model.Output, b.attended, layer.Output.Cols)
		b.apply(b.attended, model.Output, product{layer.Output, b.update})
		b.normalizeRows(&layer.MLPNorm)
		b.showInputs(model.Gate, b.normed, layer.Gate.Cols)
		b.applyGated(b.normed, product{layer.Gate, b.gates}, product{layer.Up, b.ups})
		b.showInputs(model.Down, b.gates, layer.Down.Cols)
		b.apply(b.gates, model.Down, product{layer.Down, b.update})
	}
	b.normalizeRows(&b.weights.Norm)
}

func (b *Backend) showInputs(module model.Module, inputs vec.Grid, width int) {
	if b.observeInputs != nil {
		b.observeInputs(b.layer, module, blas32.General{Rows: len(b.plan.rows), Cols: width, Stride: inputs.Stride, Data: inputs.Data})
	}
}

func (w *worker) embed(row int) {
	r, table := w.plan.rows[row], &w.weights.Embedding
	token := int(r.chunk.Tokens[r.position-r.chunk.Start])
	vec.Widen(w.residual.Row(row, table.Cols), table.Data[token*table.Cols*table.DType.Size():], table.DType)
	if r.adapter != nil {
		w.adaptEmbedding(row, token, &r.adapter.embedding)
	}
	clear(w.update.Row(row, table.Cols))
	w.prepareRope(row)
}

func (b *Backend) normalizeRows(gains *model.Matrix) {
	vec.Widen(b.gains, gains.Data, gains.DType)
	b.pool.run(len(b.plan.rows), (*worker).normalize)
}

// normalize adds a row's update to its residual, and writes the RMS norm of
// that, under the current gains, to normed.
func (b *Backend) normalize(row int) {
	width := len(b.gains)
	x, out := b.residual.Row(row, width), b.normed.Row(row, width)
	for i, v := range b.update.Row(row, width) {
		x[i] += v
	}
	scale := float32(1 / math.Sqrt(float64(vec.Dot(x, x)/float32(width)+b.shape.NormEps)))
	for i, gain := range b.gains {
		out[i] = x[i] * scale * gain
	}
}
