package gpu

import (
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// allReduce sums f32 [rows][width] over the ranks, if the model is sharded.
func (p *pass) allReduce(at kernel.Ptr, width int) {
	if p.err == nil && p.collective != nil {
		p.err = p.collective.AllReduce(backend.Floats{Device: at, Count: p.rows * width})
	}
}

// normAcrossRanks norms a shard's queries and keys over the heads of all ranks. The ranks have equal
// shares, so the mean of their means is the whole's, also where they have the same KV heads.
func (p *pass) normAcrossRanks(l *layer, a *model.Attention) {
	sides := [...]dense.Gains{l.queryNorm, l.keyNorm}
	count := len(sides)
	if a.Borrows {
		count = 1
	}
	// Nothing else is in update during attention.
	side := func(i int) dense.Mix {
		at := p.buffers.qkv.Add(4 * int64(i*a.Heads*a.HeadDim))
		return dense.Mix{Out: at, X: at, Width: sides[i].Channels, Stride: qkvWidth(a), Means: p.buffers.update.Add(4 * int64(i*p.rows))}
	}
	for i := range count {
		p.mix(side(i))
	}
	p.allReduce(p.buffers.update, count)
	for i := range count {
		mix := side(i)
		mix.Parts, mix.Eps, mix.Gains = p.collective.Ranks(), p.shape.NormEps, sides[i].Data
		p.mix(mix)
	}
}
