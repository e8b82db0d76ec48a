package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// A weight matrix is stored as the tensor cores take it, padded with zeros to
// whole slabs. A panel is 32 outputs; it is a run of slabs of 64 inputs. A slab
// is two blocks of 32 inputs, a block is two mma steps, and a step is two A
// fragments of 16 bytes a lane.
//
// In a block, lane 4g+t holds outputs 4g to 4g+3 and inputs 8t to 8t+7: four
// inputs in each step, and two outputs in each fragment. The order of a sum's
// terms is free, so the B operands of both steps are one 16-byte load from a
// row of activations, and a lane's results are one 16-byte store.
const (
	panelOutputs = 32
	slabInputs   = 64
	blockInputs  = 32
	// laneInputs is the number of bf16 values in one vector.
	laneInputs  = 8
	laneOutputs = 4

	slabBlocks     = slabInputs / blockInputs
	blockSteps     = 2
	panelFragments = 2

	vectorBytes   = 16
	fragmentBytes = ir.WarpLanes * vectorBytes
	stepBytes     = panelFragments * fragmentBytes
	blockBytes    = blockSteps * stepBytes
	slabBytes     = slabBlocks * blockBytes

	// groupRows is the number of rows of activations in a B operand.
	groupRows = 8
)

// panelAt returns the address of a panel's first slab.
func panelAt(weights, panel, inputs tile.Val) tile.Val {
	return weights.At(panel, ceilDiv(inputs, slabInputs).Named("slabs").Mul(slabBytes).Named("panel_bytes"))
}

// weightBlock is a lane's share of one block of a panel.
type weightBlock [blockSteps][panelFragments]tile.A

// loadWeights reads a block through load, which is Val.Load or Val.Stream.
func loadWeights(load func(offset, words int) []tile.Val, offset int) weightBlock {
	var block weightBlock
	for step := range block {
		for f := range block[step] {
			words := tile.Named("w", load(offset+step*stepBytes+f*fragmentBytes, 4))
			block[step][f] = tile.A{Type: tile.BF16, Words: [4]tile.Val(words)}
		}
	}
	return block
}
