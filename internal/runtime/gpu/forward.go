package gpu

import (
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/runtime/kernel"
)

// forward launches a step whose inputs are on the device. Its launches depend
// on the size and on attention's work lists alone.
func (b *Backend) forward(size stepSize) error {
	w, m := &b.weights, &b.buffers
	p := pass{Backend: b, rows: size.rows}
	p.err = b.kernels.Embed(m.residual, w.embedding, m.inputs.Add(size.tokensOffset()), size.rows)
	for i := range w.layers {
		l := &w.layers[i]
		p.norm(m.residual, l.attentionNorm, 0)
		p.matmul(dense.Store, m.qkv, m.normed, l.qkv)
		p.show(i)
		p.attend(i)
		p.matmul(dense.Add, m.residual, m.attended, l.output)
		p.norm(m.residual, l.mlpNorm, 0)
		p.matmul(dense.Gate, m.gated, m.normed, l.gateUp)
		p.matmul(dense.Add, m.residual, m.gated, l.down)
	}
	if size.samples > 0 {
		p.rows = size.samples
		p.norm(m.residual, w.norm, m.inputs.Add(size.picksOffset()))
		p.matmul(dense.Store, m.logits, m.normed, w.head)
		p.sample()
	}
	return p.err
}

// pass launches kernels on a number of rows, until one fails.
type pass struct {
	*Backend
	rows int
	err  error
}

func (p *pass) norm(x kernel.Ptr, gains dense.Gains, picks kernel.Ptr) {
	if p.err == nil {
		p.err = p.kernels.Norm(p.buffers.normed, x, gains, p.shape.NormEps, picks, p.rows)
	}
}

func (p *pass) matmul(e dense.Epilogue, out, x kernel.Ptr, weights dense.Matrix) {
	if p.err == nil {
		p.err = p.kernels.Matmul(dense.Product{Out: out, X: x, Weights: weights, Rows: p.rows, Epilogue: e}, p.buffers.scratch)
	}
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
		p.err = p.sampler.Sample(m.results, m.logits, m.inputs, p.rows, p.shape.Vocab, m.scratch)
	}
}
