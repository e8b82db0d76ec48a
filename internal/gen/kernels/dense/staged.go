package dense

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	// stagedWarps is also the number of panels in a tile: each warp copies one.
	stagedWarps = 4
	rowVectors  = slabInputs / laneInputs
	rowBytes    = rowVectors * vectorBytes
	// copyRows is the number of rows that a block copies with one instruction.
	copyRows = stagedWarps * ir.WarpLanes / rowVectors
	// resultsTogether is as many results as an epilogue can load without spilling registers.
	resultsTogether = 8
)

// stagedShape is a matmul that passes both operands through a ring of stages
// in shared memory, a slab of inputs in each.
type stagedShape struct {
	rows, stages int
	// warpRows and warpPanels are the part of the tile that one warp computes.
	warpRows, warpPanels int
}

// Each ring fits in 96 KB, so that two blocks share a multiprocessor of an H100.
var stagedShapes = []stagedShape{
	{rows: 32, stages: 4, warpRows: 32, warpPanels: 1},
	{rows: 64, stages: 4, warpRows: 32, warpPanels: 2},
	{rows: 128, stages: 3, warpRows: 64, warpPanels: 2},
}

func (s stagedShape) matmul(e epilogue) program {
	t := matmulTile{rows: s.rows, outputs: stagedWarps * panelOutputs, splitSlabs: 8}
	return t.program(e, stagedWarps, 2, func(m *matmul) {
		r := newRing(m, s)
		sums := make([]panelSums, s.warpPanels)
		for p := range sums {
			sums[p] = newPanelSums(m.Builder, fmt.Sprintf("sum%d", p), s.warpRows)
		}
		m.Note("Fill all stages but one.")
		for stage := range s.stages - 1 {
			r.fetch(m.Int(stage*r.stageBytes), m.firstSlab.Add(stage))
		}
		full, free := m.Var("full", m.Int(0)), m.Var("spare", m.Int((s.stages-1)*r.stageBytes))
		m.For("slab", m.firstSlab, m.endSlabs, 1, func(slab tile.Val) {
			m.Note("Wait until this slab has landed, and every warp has left the one before.")
			m.Emit(ir.WaitAsync, s.stages-2)
			m.Barrier()
			for block := range slabBlocks {
				weights, x := r.operands(full.Val, block)
				if block == 0 {
					m.Note("Refill the stage that was left.")
					r.fetch(free.Val, slab.Add(s.stages-1))
				}
				for p := range sums {
					sums[p].addProduct(weights[p], x)
				}
			}
			free.Set(full)
			full.Set(r.after(full.Val))
		})
		m.Emit(ir.WaitAsync, 0)
		m.Note("Write four adjacent outputs of each row.")
		for p := range sums {
			results := make([]result, sums[p].laneRows())
			for i := range results {
				results[i] = m.result(r.warpRow.Add(laneRow(m.Builder, m.Int(i))), r.warpPanel.Add(p), sums[p].row(i))
			}
			for some := range slices.Chunk(results, resultsTogether) {
				e.write(m.Builder, some...)
			}
		}
	})
}

// ring is a block's shared memory. A stage holds a slab of each panel, as it is
// in global memory, and then the rows of activations.
type ring struct {
	*matmul
	shape              stagedShape
	stageBytes         int
	warpRow, warpPanel tile.Val
	// The addresses that a thread copies from, and its offsets in a stage.
	weightSource                 tile.Val
	rowSources                   []tile.Val
	weightTarget, rowTarget      tile.Val
	weightOperands, rowsOperands tile.Val
}

func newRing(m *matmul, s stagedShape) *ring {
	const weightBytes = stagedWarps * slabBytes
	r := &ring{matmul: m, shape: s, stageBytes: weightBytes + s.rows*rowBytes}
	base := m.Shared(s.stages * r.stageBytes)
	lane := m.Lane().Mul(vectorBytes)

	m.Note("A warp copies one panel. Panels past the last repeat it.")
	panel := m.firstPanel.Add(m.Warp()).Min(m.outputs.Sub(1).Div(panelOutputs))
	r.weightSource = panelAt(m.weights, panel, m.inputs).Offset(lane).Named("panel")
	r.weightTarget = m.Warp().Mul(slabBytes).Add(lane).Add(base).Named("w_target")
	row := m.Thread().Div(rowVectors).Named("copy_row")
	for first := 0; first < s.rows; first += copyRows {
		r.rowSources = append(r.rowSources, m.activations(row.Add(first)))
	}
	m.Note("Odd rows swap their halves, so that the two rows of a quarter warp use different banks.")
	r.rowTarget = swizzled(row, m.Thread().Rem(rowVectors)).Add(base + weightBytes).Named("x_target")

	across := stagedWarps / s.warpPanels
	r.warpPanel = m.Warp().Rem(across).Mul(s.warpPanels).Named("warp_panel")
	r.warpRow = m.Warp().Div(across).Mul(s.warpRows).Named("warp_row")
	r.weightOperands = r.warpPanel.Mul(slabBytes).Add(lane).Add(base).Named("w_operands")
	r.rowsOperands = swizzled(r.warpRow.Add(m.Group()), m.InGroup()).Add(base + weightBytes).Named("x_operands")
	return r
}

// swizzled returns the offset of a vector among a stage's rows.
func swizzled(row, vector tile.Val) tile.Val {
	return row.Mul(rowBytes).Add(vector.Xor(row.And(1).Mul(rowVectors / 2)).Mul(vectorBytes))
}

// after returns the offset of the next stage.
func (r *ring) after(stage tile.Val) tile.Val {
	next := stage.Add(r.stageBytes)
	return next.Lt(r.shape.stages*r.stageBytes).Select(next, 0)
}

// fetch starts to copy a slab into a stage. Past the last slab it copies no
// bytes, which keeps the loop free of branches.
func (r *ring) fetch(stage, slab tile.Val) {
	bytes := slab.Lt(r.endSlabs).Select(r.Int(vectorBytes), 0).Named("bytes")
	slab = slab.Min(r.endSlabs.Sub(1)).Named("fetched")
	weights := r.weightSource.At(slab, slabBytes).Named("slab_at")
	for offset := 0; offset < slabBytes; offset += fragmentBytes {
		r.Emit(ir.CopyAsync, offset, r.weightTarget.Add(stage), weights.Offset(r.Int(offset)), bytes)
	}
	input := r.inputOffset(slab, r.Thread().Rem(rowVectors))
	for i, row := range r.rowSources {
		r.Emit(ir.CopyAsync, i*copyRows*rowBytes, r.rowTarget.Add(stage), row.Offset(input), bytes)
	}
	r.Emit(ir.CommitAsync, 0)
}

// operands reads a warp's panels and groups of rows, for one block of a stage.
// The weights are in fragment order already, so plain loads do the work of ldmatrix.
func (r *ring) operands(stage tile.Val, block int) (weights []weightBlock, x [][]tile.Val) {
	rows := r.rowsOperands.Xor(block * rowBytes / slabBlocks).Add(stage).Named("x_at")
	for row := 0; row < r.shape.warpRows; row += groupRows {
		x = append(x, tile.Named("x", rows.Load(row*rowBytes, 4)))
	}
	panels := r.weightOperands.Add(stage).Named("w_at")
	for p := range r.shape.warpPanels {
		weights = append(weights, loadWeights(panels.Load, p*slabBytes+block*blockBytes))
	}
	return weights, x
}
