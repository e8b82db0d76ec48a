package cpu

import (
	"math"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// peers is the other shards of a model. Its collective is nil if there are none.
type peers struct {
	collective backend.Collective
	// means has a mean square for each row.
	means []float32
	// tokenInputs has each row's embedding for the layer inputs, and shares is as gatherShares leaves it.
	tokenInputs vec.Grid
	shares      []float32
	// err is the first failure, after which no step gives a result.
	err error
}

func newPeers(config backend.Config) peers {
	s, rows := config.Shape, config.Limits.Rows
	return peers{
		collective: config.Collective, means: make([]float32, rows), tokenInputs: vec.NewGrid(rows, s.Layers*s.LayerInput),
		shares: make([]float32, config.Collective.Ranks()*min(logitRows, rows)*s.Share.Size),
	}
}

// allReduce sums the planned rows over the ranks, if the model is sharded.
func (b *Backend) allReduce(x vec.Grid) {
	if p := &b.peers; p.collective != nil && p.err == nil {
		p.err = p.collective.AllReduce(backend.Floats{Host: x.Data[:len(b.plan.rows)*x.Stride]})
	}
}

// normHeads is normInPlace for queries or keys. A norm of all heads takes in those of the other ranks: the
// ranks have equal shares, so the mean of their means is the whole's, also where they have the same KV heads.
func (b *Backend) normHeads(x vec.Grid, width int, gains *model.Matrix) {
	p := &b.peers
	if p.collective == nil || b.block.HeadNorm != model.AllHeads {
		b.normInPlace(x, width, gains)
		return
	}
	for row := range b.plan.rows {
		p.means[row] = vec.Dot(x.Row(row, width), x.Row(row, width)) / float32(width)
	}
	b.allReduce(vec.Grid{Data: p.means, Stride: 1})
	b.load(gains)
	for row := range b.plan.rows {
		factor := float32(1 / math.Sqrt(float64(p.means[row]/float32(p.collective.Ranks())+b.shape.NormEps)))
		heads := x.Row(row, width)
		for i, gain := range b.vector {
			heads[i] *= factor * gain
		}
	}
}
