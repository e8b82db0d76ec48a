package gpu

import (
	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// ending is how a result enters the residual stream.
type ending struct {
	// norm, if it has data, is for the result. scale, if set, multiplies the stream after that.
	norm  dense.Gains
	scale *float32
	next  dense.Normed
}

// plain reports whether a matmul's epilogue can do it.
func (e *ending) plain() bool { return e.norm.Data == 0 && e.scale == nil }

// runLayer starts from the first half of its attention norm, and leaves that of the next layer's.
func (p *pass) runLayer(index int) {
	l, m := &p.weights.layers[index], &p.buffers
	p.matmul(&l.qkv, dense.Product{Out: m.qkv, X: m.normed, Squares: m.squares})
	p.attend(index)
	p.settle(&l.output, m.attended, ending{norm: l.attentionOutNorm, next: p.normed(l.mlpNorm)})
	last := ending{norm: l.mlpOutNorm, scale: l.scale, next: p.normBefore(index + 1)}
	if l.inputGate == nil {
		p.mlp(index, last)
	} else {
		p.mlp(index, ending{norm: l.mlpOutNorm, next: p.normed(p.weights.layerInputs.ones)})
		p.gateInput(index, last)
	}
	p.addFeatures(index, last.next)
}

func (p *pass) mlp(index int, end ending) {
	l := &p.weights.layers[index]
	if l.experts != nil {
		p.mixture(index, end)
		return
	}
	p.gateUp(l)
	p.settle(&l.down, p.buffers.gated, end)
}

// gateUp leaves the input of a layer's own down projection in gated.
func (p *pass) gateUp(l *layer) {
	m := &p.buffers
	p.matmul(&l.gateUp, dense.Product{Out: m.gated, X: m.normed, Squares: m.squares, Epilogue: dense.Gate, GELU: p.shape.Activation == model.GELU})
}

// settle multiplies x by a projection whose result enters the residual stream.
func (p *pass) settle(at *projection, x kernel.Ptr, end ending) {
	if m := &p.buffers; end.plain() && p.collective == nil {
		p.matmul(at, dense.Product{Out: m.residual, X: x, Epilogue: dense.Add, Next: end.next})
	} else {
		p.matmul(at, dense.Product{Out: m.update, X: x})
		p.allReduce(m.update, p.shape.Hidden)
		p.join(end)
	}
}

// join adds update to the residual stream.
func (p *pass) join(end ending) {
	mix := dense.Mix{Out: p.buffers.residual, X: p.buffers.update, Width: p.shape.Hidden, Add: true, Gains: end.norm.Data, Scale: end.scale, Next: end.next}
	if mix.Gains != 0 {
		mix.Eps = p.shape.NormEps
	}
	p.mix(mix)
}

func (p *pass) mix(mix dense.Mix) {
	if mix.Rows = p.rows; p.err == nil {
		p.err = p.kernels.head.Mix(mix)
	}
}

func qkvWidth(a *model.Attention) int {
	if a.Borrows {
		return a.Heads * a.HeadDim
	}
	return (a.Heads + 2*a.KVHeads) * a.HeadDim
}

func (p *pass) attend(index int) {
	l, a := &p.weights.layers[index], p.shape.Block(index).Attention
	call := attend.Call{Layer: index, QKV: p.buffers.qkv, Out: p.buffers.attended, Borrows: a.Borrows}
	if a.Borrows {
		call.Layer = a.Lender
	}
	// Append sees one head at a time, and an observer must see the norms' results.
	if a.HeadNorm == model.AllHeads || p.observe != nil {
		p.normHeads(l, &a)
	} else {
		call.QueryGains, call.KeyGains, call.NormValues, call.Eps = l.queryNorm.Data, l.keyNorm.Data, a.NormValues, p.shape.NormEps
	}
	p.show(index, &a)
	if p.err == nil {
		p.err = p.cache.Launch(call)
	}
}

// normHeads norms the projections where they lie.
func (p *pass) normHeads(l *layer, a *model.Attention) {
	norm := func(firstHead, heads int, gains dense.Gains) {
		at, width := p.buffers.qkv.Add(4*int64(firstHead*a.HeadDim)), max(gains.Channels, a.HeadDim)
		p.mix(dense.Mix{Out: at, X: at, Width: width, Runs: heads * a.HeadDim / width, Stride: qkvWidth(a), Eps: p.shape.NormEps, Gains: gains.Data})
	}
	if a.HeadNorm == model.AllHeads && p.collective != nil {
		p.normAcrossRanks(l, a)
	} else if a.HeadNorm != model.NoHeadNorm {
		if norm(0, a.Heads, l.queryNorm); !a.Borrows {
			norm(a.Heads, a.KVHeads, l.keyNorm)
		}
	}
	if a.NormValues && !a.Borrows {
		norm(a.Heads+a.KVHeads, a.KVHeads, dense.Gains{})
	}
}

// show hands the projections of a layer with a cache to the observer, if there is one.
func (p *pass) show(index int, a *model.Attention) {
	if p.err != nil || p.observe == nil || a.Borrows {
		return
	}
	qkv := p.observed[:p.rows*qkvWidth(a)]
	if p.err = p.readFloats(qkv, p.buffers.qkv); p.err == nil {
		p.observe(index, qkv)
	}
}
