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
type streamShape struct{ rows int }

// Every panel reads all the activations again. Past 16 rows that would load
// the L2 cache more than the weights do, so staged kernels take over.
var streamShapes = []streamShape{{rows: 8}, {rows: 16}}

func (s streamShape) matmul(e epilogue) program {
	t := matmulTile{rows: s.rows, outputs: panelOutputs, splitSlabs: 8 * streamWarps}
	// With the registers of half a multiprocessor, ptxas holds a load back until the first one has landed.
	const minBlocks = 1
	return t.program(e, streamWarps, minBlocks, func(m *matmul) {
		sums := newPanelSums(m.Builder, "sum", s.rows)
		first := m.firstSlab.Add(m.Warp())
		source := m.Var("slab_at", panelAt(m.weights, m.firstPanel, m.inputs).At(first, slabBytes).At(m.Lane(), vectorBytes))
		rows := make([]tile.Val, len(sums))
		for group := range rows {
			rows[group] = m.activations(m.Group().Add(group * groupRows))
		}
		m.For("slab", first, m.endSlabs, streamWarps, func(slab tile.Val) {
			streamSlab(m, sums, source.Val, rows, slab)
			source.Set(source.Offset(m.Int(streamWarps * slabBytes)))
		})
		joinWarps(m, sums)
	})
}

func streamSlab(m *matmul, sums panelSums, source tile.Val, rows []tile.Val, slab tile.Val) {
	m.Note("Start every load of the slab before the first product waits for one.")
	var weights [slabBlocks]weightBlock
	var x [slabBlocks][][]tile.Val
	for block := range slabBlocks {
		weights[block] = loadWeights(source.Stream, block*blockBytes)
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
		m.epilogue.write(m.Builder, m.result(laneRow(m.Builder, m.Warp()), m.Int(0), tile.Named("total", total)))
	})
}
