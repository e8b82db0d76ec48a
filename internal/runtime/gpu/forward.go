package gpu

import (
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

// forward launches a step whose inputs are on the device. Its launches depend
// on the shape and on attention's work lists alone.
func (b *Backend) forward(shape stepShape) error {
	w, m := &b.weights, &b.buffers
	p := pass{Backend: b, rows: shape.rows, demand: shape.demand, in: b.inputsOf(shape)}
	tokens := m.inputs.Add(p.in.tokens)
	p.err = b.kernels.layers.Embed(dense.Embedding{
		Out: m.residual, Table: w.embedding.matrix, Tokens: tokens, Rows: p.rows,
		Drawn: m.results, DrawnBytes: sampler.ResultBytes, Next: p.normBefore(0),
	})
	p.adaptEmbedding(tokens)
	p.pickRanks()
	for i := range w.layers {
		l := &w.layers[i]
		p.matmul(&l.qkv, dense.Product{Out: m.qkv, X: m.normed, Squares: m.squares})
		p.show(i)
		p.attend(i)
		p.matmul(&l.output, dense.Product{Out: m.residual, X: m.attended, Epilogue: dense.Add, Next: p.normed(l.mlpNorm)})
		p.matmul(&l.gateUp, dense.Product{Out: m.gated, X: m.normed, Squares: m.squares, Epilogue: dense.Gate})
		p.matmul(&l.down, dense.Product{Out: m.residual, X: m.gated, Epilogue: dense.Add, Next: p.normBefore(i + 1)})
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
	in  inputs
	err error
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
	product.Weights, product.Rows, product.Eps = at.matrix, p.rows, p.shape.NormEps
	switch product = p.branch(at, product); {
	case p.err != nil:
	case at.matrix.Data == 0:
		p.err = p.kernels.layers.Finish(product)
	default:
		p.err = p.kernels.layers.Matmul(product, p.buffers.scratch)
	}
}

// project turns rows of the residual stream into logits: those that picks lists, if it is not zero.
func (p *pass) project(residual, picks kernel.Ptr) {
	m := &p.buffers
	if p.err == nil {
		p.err = p.kernels.layers.Norm(m.normed, residual, p.weights.norm, p.shape.NormEps, picks, p.rows)
	}
	if p.err == nil {
		p.err = p.kernels.head.Matmul(dense.Product{Out: m.logits, X: m.normed, Weights: p.weights.head.matrix, Rows: p.rows}, m.scratch)
	}
	p.adaptHead()
}

// show hands a layer's projections to the observer, if there is one.
func (p *pass) show(layer int) {
	if p.err != nil || p.observe == nil {
		return
	}
	qkv := p.observed[:p.rows*p.qkvWidth()]
	if p.err = p.readFloats(qkv, p.buffers.qkv); p.err == nil {
		p.observe(layer, qkv)
	}
}

func (p *pass) attend(layer int) {
	if p.err == nil {
		p.err = p.cache.Attend(layer, p.buffers.qkv, p.buffers.attended)
	}
}

func (p *pass) sample() {
	if m := &p.buffers; p.err == nil {
		p.err = p.sampler.Sample(sampler.Buffers{Logits: m.logits, Draws: m.inputs, Edits: m.edits, Results: m.results, Scratch: m.scratch}, p.rows, p.shape.Vocab)
	}
}
