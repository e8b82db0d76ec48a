package gpu

import (
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

func (b *Backend) loadShares(lib *kernel.Library) error {
	if b.collective == nil {
		return nil
	}
	decoder, err := dense.Find(lib, "bf16", dense.Wide)
	if err == nil {
		b.kernels.shares, err = dense.LoadShares(b.dev, lib, decoder)
	}
	return err
}

// table places a matrix with a row for each token. A short share is padded, so that all ranks' logits lie alike.
func (p *placer) table(source model.Matrix) dense.Matrix {
	return p.matrix(dense.Stack(source, model.Matrix{Rows: max(0, p.shape.Share.Size-source.Rows)}), dense.Wide)
}

// embed looks tokens up. Among ranks, all but the one that has a token add zeros, so the sum is exact.
func (p *pass) embed(lookup dense.Embedding) {
	switch {
	case p.err != nil:
	case p.collective == nil:
		p.err = p.kernels.head.Embed(lookup)
	default:
		first, count := p.shape.HeldTokens()
		p.err = p.kernels.shares.Embed(lookup, first, count)
		if p.allReduce(lookup.Out, lookup.Table.Inputs); lookup.Next.Values != 0 {
			p.renorm(lookup.Next)
		}
	}
}

// multiplyHead leaves the logits of the whole vocabulary, on every rank.
func (p *pass) multiplyHead() {
	m, share := &p.buffers, p.shape.Share
	product := dense.Product{Out: m.logits, X: m.normed, Weights: p.weights.head.matrix}
	if p.collective == nil {
		p.wideMatmul(product)
		return
	}
	count := p.rows * share.Size
	product.Out = m.shares.Add(4 * int64(share.Rank) * int64(count))
	if p.wideMatmul(product); p.err == nil {
		p.err = p.collective.AllGather(backend.Floats{Device: m.shares, Count: p.collective.Ranks() * count})
	}
	if p.err == nil {
		p.err = p.kernels.shares.Join(m.logits, m.shares, p.rows, share.Size, sampler.LogitStride(p.shape.Vocab))
	}
}
