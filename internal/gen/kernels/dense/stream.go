package dense

import (
	"github.com/kerf/kerf/internal/ir/tile"
)

// streamWarps warps each have a slab in flight: 64 KB a block, which keeps the
// memory busy even when a matrix has just one panel for each multiprocessor.
const streamWarps = 16

// streamShape is a matmul for so few rows that reading the weights is all of
// its cost. They go from memory straight to registers. A block takes one
// panel, and its warps take the slabs in turn.
type streamShape struct{ rows, minBlocks int }

// Every panel reads all the activations again. Past 16 rows that would load
// the L2 cache more than the weights do, so staged kernels take over.
var streamShapes = []streamShape{{rows: 8, minBlocks: 2}, {rows: 16, minBlocks: 1}}

func (s streamShape) matmul(e epilogue) program {
	t := matmulTile{rows: s.rows, outputs: panelOutputs, splitSlabs: 8 * streamWarps}
	return t.program(e, streamWarps, s.minBlocks, func(m *matmul) {
		sums := newPanelSums(m.Builder, "sum", s.rows)
		panel := panelAt(m.weights, m.firstPanel, m.inputs).At(m.Lane(), vectorBytes).Named("panel")
		rows := make([]tile.Val, len(sums))
		for group := range rows {
			rows[group] = m.activations(m.Group().Add(group * groupRows))
		}
		m.For("slab", m.firstSlab.Add(m.Warp()), m.endSlabs, streamWarps, func(slab tile.Val) {
			streamSlab(m, sums, panel, rows, slab)
		})
		joinWarps(m, sums)
	})
}

func streamSlab(m *matmul, sums panelSums, panel tile.Val, rows []tile.Val, slab tile.Val) {
	m.Note("Start every load of the slab before the first product waits for one.")
	var weights [slabBlocks]weightBlock
	var x [slabBlocks][][]tile.Val
	for block := range slabBlocks {
		weights[block] = loadWeights(panel.At(slab, slabBytes).Named("slab_at").Stream, block*blockBytes)
		offset := m.inputOffset(slab, m.InGroup().Add(block*blockInputs/laneInputs))
		for _, row := range rows {
			x[block] = append(x[block], tile.Named("x", row.Offset(offset).Load(0, 4)))
		}
	}
	for block := range slabBlocks {
		sums.addProduct(weights[block], x[block])
	}
}

// joinWarps adds up the sums of all warps, in a fixed order.
func joinWarps(m *matmul, sums panelSums) {
	m.Note("Exchange the sums. Warp i then adds up the i-th row of every lane.")
	warpBytes := sums.laneRows() * fragmentBytes
	mine := m.Lane().Mul(vectorBytes).Add(m.Shared(streamWarps * warpBytes))
	for i := range sums.laneRows() {
		mine.Add(m.Warp().Mul(warpBytes)).Named("outbox").Store(i*fragmentBytes, sums.row(i)...)
	}
	m.Barrier()
	m.If(m.Warp().Lt(sums.laneRows()), func() {
		inbox := mine.Add(m.Warp().Mul(fragmentBytes)).Named("inbox")
		total := loadFloats(inbox, 0)
		for warp := 1; warp < streamWarps; warp++ {
			total = addAll(total, loadFloats(inbox, warp*warpBytes))
		}
		m.finish(laneRow(m.Builder, m.Warp()), m.Int(0), tile.Named("total", total))
	})
}
