package cpu

import (
	"math"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// makeLayerInputs computes every layer's own input, from the start of the residual stream.
func (b *Backend) makeLayerInputs(weights *model.LayerInputs) {
	b.project(b.residual, len(b.plan.rows), product{weights.Projection, b.layerInputs})
	if b.peers.collective != nil {
		b.eachRow(func(w *worker, row int) {
			w.lookUp(w.peers.tokenInputs.Row(row, len(w.tokenInputs)), &w.weights.LayerInputs.Embedding, w.plan.rows[row].token())
		})
		b.allReduce(b.peers.tokenInputs)
	}
	b.load(&weights.Norm)
	b.eachRow((*worker).finishLayerInputs)
}

func (w *worker) finishLayerInputs(row int) {
	weights, width := w.weights.LayerInputs, w.shape.LayerInput
	if w.peers.collective == nil {
		widenRow(w.tokenInputs, &weights.Embedding, w.plan.rows[row].token())
	} else {
		copy(w.tokenInputs, w.peers.tokenInputs.Row(row, len(w.tokenInputs)))
	}
	for first := 0; first < len(w.tokenInputs); first += width {
		x := w.layerInputs.At(row, first).Data[:width]
		scale(x, weights.ProjectionScale)
		rmsNorm(x, x, w.vector, w.shape.NormEps)
		for i, v := range w.tokenInputs[first:][:width] {
			x[i] = (x[i] + v*weights.EmbeddingScale) * (1 / math.Sqrt2)
		}
	}
}

// gateInput joins the update, and makes the next one from the layer's own input.
func (b *Backend) gateInput(gate *model.InputGate) {
	rows := len(b.plan.rows)
	b.eachRow(func(w *worker, row int) { w.join(row) })
	b.project(b.residual, rows, product{gate.Gate, b.gates})
	b.eachRow(func(w *worker, row int) {
		width := w.shape.LayerInput
		w.gate(w.gates.Row(row, vec.Pad(width)), w.layerInputs.At(row, w.layer*width).Data)
	})
	b.project(b.gates, rows, product{gate.Projection, b.update})
	b.normInPlace(b.update, b.shape.Hidden, &gate.Norm)
}
