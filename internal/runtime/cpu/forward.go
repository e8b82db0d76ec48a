package cpu

import (
	"slices"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// block is a layer's shape, and what follows from it.
type block struct {
	model.Block
	// group is the number of query heads for each KV head, and owner the layer whose cache it reads.
	group, owner int
	// newRope says that the layer before leaves other angles than this one's.
	newRope bool
}

func newBlocks(s *model.Shape) []block {
	blocks := make([]block, s.Layers)
	for i := range blocks {
		b := s.Block(i)
		blocks[i] = block{Block: b, group: b.Heads / b.KVHeads, owner: i, newRope: i == 0 || !sameRope(&b.Attention, &blocks[i-1].Attention)}
		if b.Borrows {
			blocks[i].owner = b.Lender
		}
	}
	return blocks
}

func sameRope(a, b *model.Attention) bool {
	return slices.Equal(a.RopeFrequencies, b.RopeFrequencies) && a.RopeScale == b.RopeScale && slices.Equal(a.RopeAxes, b.RopeAxes)
}

// forward runs the planned rows through every layer. It leaves the input of
// the output projection in normed.
func (b *Backend) forward() {
	b.embed()
	if b.weights.LayerInputs != nil {
		b.makeLayerInputs(b.weights.LayerInputs)
	}
	for b.layer = range b.weights.Layers {
		layer := &b.weights.Layers[b.layer]
		b.block = &b.blocks[b.layer]
		b.joinAndNorm(&layer.AttentionNorm)
		b.attention(layer)
		b.addBias(b.update, &layer.OutputBias)
		b.allReduce(b.update)
		b.normInPlace(b.update, b.shape.Hidden, &layer.AttentionOutNorm)
		b.joinAndNorm(&layer.MLPNorm)
		b.mlp(layer)
		if layer.Experts != nil {
			b.addExperts(layer.Experts)
		}
		if layer.Experts == nil || layer.Experts.Apart == nil {
			b.allReduce(b.update)
		}
		b.normInPlace(b.update, b.shape.Hidden, &layer.MLPOutNorm)
		b.endLayer(layer)
	}
	b.joinAndNorm(&b.weights.Norm)
}

// attention leaves its result, but for the bias, in update.
func (b *Backend) attention(layer *model.Layer) {
	kvHeads := b.block.KVHeads
	b.projectHeads(layer)
	b.eachRow((*worker).appendRow)
	if !b.block.Borrows {
		for b.form = range maxForms {
			b.pool.run(len(b.fills())*kvHeads, (*worker).encodePage)
		}
	}
	if b.selects() {
		if !b.block.Borrows {
			b.pool.run(len(b.plan.summaries)*kvHeads, (*worker).summarisePage)
		}
		b.pool.run(len(b.plan.choosers)*kvHeads, (*worker).pickPages)
	}
	b.pool.run(len(b.plan.pieces)*kvHeads, (*worker).attend)
	b.pool.run(len(b.plan.splits)*kvHeads, (*worker).joinSplit)
	b.showInputs(model.Output, b.attended, layer.Output.Cols)
	b.apply(b.attended, model.Output, product{layer.Output, b.update})
}

// mlp leaves the result of the layer's own MLP in update, or zeros if it has none.
func (b *Backend) mlp(layer *model.Layer) {
	if b.block.Intermediate == 0 {
		b.eachRow(func(w *worker, row int) { clear(w.update.Row(row, w.shape.Hidden)) })
		return
	}
	b.showInputs(model.Gate, b.normed, layer.Gate.Cols)
	b.applyGated(b.normed, product{layer.Gate, b.gates}, product{layer.Up, b.ups})
	b.showInputs(model.Down, b.gates, layer.Down.Cols)
	b.apply(b.gates, model.Down, product{layer.Down, b.update})
}

func (b *Backend) eachRow(task func(*worker, int)) { b.pool.run(len(b.plan.rows), task) }

func (b *Backend) showInputs(module model.Module, inputs vec.Grid, width int) {
	if b.observeInputs != nil {
		b.observeInputs(b.layer, module, blas32.General{Rows: len(b.plan.rows), Cols: width, Stride: inputs.Stride, Data: inputs.Data})
	}
}
