package gpu

import (
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

// pickRanks settles the ranks that follow the entropies of the step before.
func (p *pass) pickRanks() {
	if m := &p.buffers; p.err == nil && p.shape.TopRank() > 0 {
		p.err = p.kernels.pairs.PickRanks(lowrank.Pick{
			Ranks: m.ranks, Wanted: m.inputs.Add(p.in.ranks), Ladder: m.inputs.Add(p.in.ladder),
			Entropies: m.results.Add(sampler.EntropyOffset), EntropyBytes: sampler.ResultBytes, Rows: p.rows,
		})
	}
}

// branch launches a projection's trains and adapters, which leave their sum where its matmul will add
// to it. It returns the product that does so.
func (p *pass) branch(at *projection, product dense.Product) dense.Product {
	m := &p.buffers
	rows := lowrank.Rows{X: product.X, Count: p.rows, Stride: at.matrix.Inputs, Ranks: m.ranks, Squares: product.Squares, Eps: product.Eps}
	to := lowrank.Target{Out: product.Out, Stride: at.matrix.Outputs, Add: product.Epilogue == dense.Add}
	if product.Epilogue == dense.Gate {
		to.Out = m.addend
	}
	if at.plain.Data != 0 {
		p.pairs(lowrank.Product{Bank: at.plain, Groups: lowrank.Groups{List: m.inputs.Add(p.in.trainGroups), Kinds: 1}, Rows: rows, Out: to.Out, Add: to.Add})
		to.Add = true
	}
	for _, c := range at.chains {
		if p.err == nil {
			p.err = c.Launch(c.cores, rows, lowrank.Target{Out: to.Out.Add(4 * int64(c.first)), Stride: to.Stride, Step: c.step, Add: to.Add})
		}
	}
	to.Add = to.Add || len(at.chains) > 0
	rows.Ranks = 0
	adapters := lowrank.Product{Bank: at.adapters, Groups: p.adapterGroups(p.in.rowGroups), Rows: rows, Out: to.Out, Add: to.Add}
	switch {
	case p.err != nil || p.reach < at.reach:
	case !p.highRank && at.adapters.Aligned() && p.kernels.layers.TakesPairs(product):
		product.Pairs, p.err = p.kernels.pairs.Shrink(adapters, m.inputs.Add(p.in.slots), m.scratch)
	default:
		p.pairs(adapters)
		to.Add = true
	}
	if to.Add {
		product.Addend = to.Out
	}
	return product
}

func (p *pass) adapterGroups(offset int64) lowrank.Groups {
	return lowrank.Groups{List: p.buffers.inputs.Add(offset), Kinds: p.adapters.kinds()}
}

func (p *pass) pairs(product lowrank.Product) {
	if p.err == nil {
		p.err = p.kernels.pairs.Multiply(product, p.buffers.scratch)
	}
}

// adaptEmbedding adds to the residual stream, and starts its first norm again.
func (p *pass) adaptEmbedding(tokens kernel.Ptr) {
	m, at := &p.buffers, &p.weights.embedding
	if p.err != nil || p.reach < at.reach {
		return
	}
	p.err = p.kernels.pairs.LookUp(
		lowrank.Product{Bank: at.adapters, Groups: p.adapterGroups(p.in.rowGroups), Rows: lowrank.Rows{Count: p.rows}, Out: m.residual, Add: true},
		lowrank.Tokens{IDs: tokens, Drawn: m.results, DrawnBytes: sampler.ResultBytes, Slots: m.inputs.Add(p.in.slots)}, m.scratch)
	p.renorm(p.normBefore(0))
}

func (p *pass) adaptHead() {
	if m, at := &p.buffers, &p.weights.head; p.reach >= at.reach {
		rows := lowrank.Rows{X: m.normed, Count: p.rows, Stride: p.shape.Hidden}
		p.pairs(lowrank.Product{Bank: at.adapters, Groups: p.adapterGroups(p.in.sampleGroups), Rows: rows, Out: m.logits, Add: true})
	}
}
