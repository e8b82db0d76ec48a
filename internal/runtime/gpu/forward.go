package gpu

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

// forward launches a step whose inputs are on the device. Its launches depend on the shape
// and on attention's work lists alone. given is nil unless the step hasGiven.
func (b *Backend) forward(shape stepShape, given *batch.Step) error {
	w, m := &b.weights, &b.buffers
	p := pass{Backend: b, rows: shape.rows, demand: shape.demand, in: b.inputsOf(shape), given: given}
	lookup := dense.Embedding{
		Out: m.residual, Table: w.embedding.matrix, Tokens: m.inputs.Add(p.in.tokens), Rows: p.rows,
		Drawn: m.results, DrawnBytes: sampler.ResultBytes, Scale: b.shape.EmbeddingScale, Next: p.normBefore(0),
	}
	p.embed(lookup)
	p.adaptEmbedding(lookup.Tokens)
	p.giveEmbeddings()
	p.makeLayerInputs(lookup)
	p.pickRanks()
	for i := range w.layers {
		p.runLayer(i)
	}
	if shape.samples > 0 {
		p.rows = shape.samples
		p.project(m.residual, m.inputs.Add(p.in.picks))
		p.sample()
	}
	return p.err
}

// pass launches kernels on a number of rows, until one fails.
type pass struct {
	*Backend
	rows int
	demand
	in    inputs
	given *batch.Step
	err   error
}

// renorm starts a norm of the residual stream as it is.
func (p *pass) renorm(next dense.Normed) {
	if p.err == nil {
		p.err = p.kernels.head.Finish(dense.Product{
			Out: p.buffers.residual, Weights: dense.Matrix{Outputs: p.shape.Hidden}, Rows: p.rows, Epilogue: dense.Add, Next: next,
		})
	}
}

func (p *pass) normed(gains dense.Gains) dense.Normed {
	return dense.Normed{Gains: gains, Values: p.buffers.normed, Squares: p.buffers.squares}
}

// normBefore returns the norm that starts a layer, and none after the last.
func (p *pass) normBefore(layer int) dense.Normed {
	if layer == len(p.weights.layers) {
		return dense.Normed{}
	}
	return p.normed(p.weights.layers[layer].attentionNorm)
}

func (p *pass) matmul(at *projection, product dense.Product) {
	product.Weights, product.Bias, product.Rows, product.Eps = at.matrix, at.bias, p.rows, p.shape.NormEps
	product.Rounded = p.buffers.rounded
	switch product = p.branch(at, product); {
	case p.err != nil:
	case at.matrix.Data == 0:
		p.err = p.kernels.layers.Finish(product)
	default:
		p.err = p.kernels.layers.Matmul(product, p.buffers.scratch)
	}
}

// wideMatmul is for weights that keep 16 bits.
func (p *pass) wideMatmul(product dense.Product) {
	if product.Rows = p.rows; p.err == nil {
		p.err = p.kernels.head.Matmul(product, p.buffers.scratch)
	}
}

// project turns rows of the residual stream into logits: those that picks lists, if it is not zero.
func (p *pass) project(residual, picks kernel.Ptr) {
	m := &p.buffers
	if p.err == nil {
		p.err = p.kernels.head.Norm(m.normed, residual, p.weights.norm, p.shape.NormEps, picks, p.rows)
	}
	p.multiplyHead()
	p.adaptHead()
	if p.err == nil && p.shape.LogitCap != 0 {
		p.err = p.kernels.head.CapLogits(m.logits, p.rows, sampler.LogitStride(p.shape.Vocab), p.shape.LogitCap)
	}
}

func (p *pass) sample() {
	if m := &p.buffers; p.err == nil {
		p.err = p.sampler.Sample(sampler.Buffers{Logits: m.logits, Draws: m.inputs, Edits: m.edits, Results: m.results, Scratch: m.scratch}, p.rows, p.shape.Vocab)
	}
}
