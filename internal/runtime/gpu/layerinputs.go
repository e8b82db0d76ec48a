package gpu

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
)

// layerInputs is model.LayerInputs on the device.
type layerInputs struct {
	embedding, projection dense.Matrix
	// ones are the gains with which the stream itself feeds a matmul.
	norm, ones                      dense.Gains
	embeddingScale, projectionScale float32
}

// inputGate is model.InputGate on the device.
type inputGate struct {
	gate, projection dense.Matrix
	norm             dense.Gains
}

func (p *placer) layerInputs(source *model.LayerInputs) *layerInputs {
	if source == nil {
		return nil
	}
	return &layerInputs{
		embedding: p.table(source.Embedding), projection: p.matrix(dense.Stack(source.Projection), dense.Wide),
		norm: p.gains(source.Norm), ones: p.gains(floats(slices.Repeat([]float32{1}, p.shape.Hidden))),
		embeddingScale: source.EmbeddingScale, projectionScale: source.ProjectionScale,
	}
}

func (p *placer) inputGate(source *model.InputGate) *inputGate {
	if source == nil {
		return nil
	}
	return &inputGate{p.matrix(dense.Stack(source.Gate), dense.Wide), p.matrix(dense.Stack(source.Projection), dense.Wide), p.gains(source.Norm)}
}

var rootHalf = float32(math.Sqrt(0.5))

// makeLayerInputs follows the lookup that started the residual stream, and starts its first norm again.
func (p *pass) makeLayerInputs(lookup dense.Embedding) {
	w, m := p.weights.layerInputs, &p.buffers
	if w == nil {
		return
	}
	p.renorm(p.normed(w.ones))
	p.wideMatmul(dense.Product{Out: m.projected, X: m.normed, Weights: w.projection})
	lookup.Out, lookup.Table, lookup.Scale, lookup.Next = m.layerInputs, w.embedding, w.embeddingScale, dense.Normed{}
	p.embed(lookup)
	// A scale before a norm changes only what its eps is worth.
	eps := p.shape.NormEps / (w.projectionScale * w.projectionScale)
	p.mix(dense.Mix{Out: m.layerInputs, X: m.projected, Width: p.shape.LayerInput, Runs: p.shape.Layers, Add: true, Eps: eps, Gains: w.norm.Data, Scale: &rootHalf})
	p.renorm(p.normBefore(0))
}

// gateInput takes the stream itself in normed.
func (p *pass) gateInput(index int, end ending) {
	w, m, width := p.weights.layers[index].inputGate, &p.buffers, p.shape.LayerInput
	p.wideMatmul(dense.Product{Out: m.projected, X: m.normed, Weights: w.gate})
	if p.err == nil {
		p.err = p.kernels.head.GateInputs(dense.Gating{
			Out: m.gated, Gates: m.projected, Inputs: m.layerInputs.Add(4 * int64(index*width)),
			Rows: p.rows, Width: width, InputStride: p.shape.Layers * width, GELU: p.shape.Activation == model.GELU,
		})
	}
	p.wideMatmul(dense.Product{Out: m.update, X: m.gated, Weights: w.projection})
	end.norm = w.norm
	p.join(end)
}
