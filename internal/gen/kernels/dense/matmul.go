package dense

import (
	"fmt"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// bandTiles is the number of row tiles that run side by side, and share their weights in L2.
const bandTiles = 12

func (t Tile) program(w Weights) program {
	body, minBlocks := stream, 1
	constants := map[string]int{"tile_rows": t.Rows, "tile_outputs": t.Outputs, "height": t.Height()}
	switch t.Method {
	case Stream:
		constants["persistent"], constants["takes_pairs"] = 1, 1
	case Piped:
		body, constants["persistent"] = piped, 1
		if pipedTakesPairs(t, w.operands) {
			constants["takes_pairs"] = 1
		}
	case Staged:
		body, constants["min_split_slabs"] = staged, 4
	case Warpgroup:
		body = warpgroups
		constants["min_split_slabs"], constants["persistent"] = 4, 1
		if t.Rows*t.Outputs <= 8<<10 && w.operands == tile.BF16 {
			// Without scales, half the registers are enough, and let it start beside the kernel before.
			minBlocks = 2
		}
	}
	head := ir.Kernel{
		Name:   fmt.Sprintf("matmul_%s_%s", w.Name, t),
		Family: "matmul",
		Doc: "Multiplies rows of activations by a weight matrix, on the tensor cores. A job is one tile of the result " +
			"and one split of the inputs; split z writes to rows z*rows and up of out. The grid is (blocks): one for " +
			"each job, or any fewer if the kernel is persistent. Without min_split_slabs, it takes one split and one tile of rows.",
		Threads: t.Threads(), MinBlocks: minBlocks, Constants: constants,
	}
	return program{"matmul_" + t.String(), head, func(b *tile.Builder) {
		m := newMatmul(b, t, w)
		m.pairs = pairParams(b)
		body(m)
	}}
}

// matmul holds the arguments of a product.
type matmul struct {
	*epilogue
	tile                          Tile
	bits                          weightBits
	operands                      tile.Half
	xSquares, inputs, eps         tile.Val
	x, weights                    tile.Val
	splitSlabs, blocks, tailSlabs tile.Val
	slabs, panels                 tile.Val
	pairs                         *upPairs
	// group is nil unless the rows are gathered.
	group *Group
}

func newMatmul(b *tile.Builder, t Tile, w Weights) *matmul {
	m := &matmul{epilogue: epilogueParams(b), tile: t, bits: w.bits, operands: w.operands}
	m.x = b.Param("x", ir.Ptr, "is the activations, bf16 [rows][inputs], or the codes of round_rows")
	m.xSquares = b.Param("x_squares", ir.Ptr, "is the squares that were written with the activations, or the factors of round_rows")
	m.inputs = b.Param("inputs", ir.I32, "is the number of terms in a sum, or of pairs of 8-bit terms, a multiple of 8")
	m.eps = b.Param("eps", ir.F32, "is added to the mean square")
	m.weights = b.Param("weights", ir.Ptr, "is the matrix, in panels of slabs")
	m.splitSlabs = b.Param("split_slabs", ir.I32, "is the number of slabs of inputs in a split")
	m.blocks = b.Param("blocks", ir.I32, "is the size of the grid")
	m.tailSlabs = b.Param("tail_slabs", ir.I32, "is how many slabs of a panel a block has left when it admits the next kernel")
	m.slabs, m.panels = m.inputs.CeilDiv(slabInputs).Named("slabs"), m.outputs.CeilDiv(panelOutputs).Named("panels")
	m.findOutputScales(m.weights)
	return m
}

// scales returns the factor of each row's sums.
func (m *matmul) scales(team int, rows ...tile.Val) []tile.Val {
	if m.operands != tile.BF16 {
		var factors []tile.Val
		for _, row := range rows {
			factors = append(factors, m.xSquares.Word(row.Min(m.rows.Sub(1))).AsFloat().Named("factor"))
		}
		return factors
	}
	norm := Norm{Builder: m.Builder, Squares: m.xSquares, Rows: m.rows, Channels: m.inputs, Eps: m.eps}
	return norm.Scales(m.has(scaleFlag), team, rows...)
}

// job is a tile of the result, and a range of slabs.
type job struct {
	firstRow, firstPanel, firstSlab, endSlab tile.Val
	// outRow is the row of out at which the job's split starts.
	outRow tile.Val
	// matrixPanel is where its matrix starts among those of a group.
	matrixPanel tile.Val
}

func (m *matmul) tiles() (down, across tile.Val) {
	return m.rows.CeilDiv(m.tile.Rows).Named("row_tiles"), m.outputs.CeilDiv(m.tile.Outputs).Named("output_tiles")
}

func (m *matmul) jobs() tile.Val {
	down, across := m.tiles()
	if m.group != nil {
		return m.group.Tiles.Mul(across).Named("jobs")
	}
	return down.Mul(across).Mul(m.slabs.CeilDiv(m.splitSlabs)).Named("jobs")
}

// job numbers the tiles down each band, and then across it.
func (m *matmul) job(index tile.Val) job {
	if m.group != nil {
		return m.groupJob(index)
	}
	down, across := m.tiles()
	split := index.Div(down.Mul(across)).Named("split")
	index = index.Sub(split.Mul(down.Mul(across)))
	band := index.Div(across.Mul(bandTiles)).Mul(bandTiles).Named("band")
	index = index.Sub(band.Mul(across))
	height := down.Sub(band).Min(bandTiles)
	firstSlab := split.Mul(m.splitSlabs).Named("first_slab")
	return job{
		firstRow:   band.Add(index.Rem(height)).Mul(m.tile.Rows).Named("first_row"),
		firstPanel: index.Div(height).Mul(m.tile.Outputs / panelOutputs).Named("first_panel"),
		firstSlab:  firstSlab, endSlab: firstSlab.Add(m.splitSlabs).Min(m.slabs).Named("end_slab"),
		outRow: split.Mul(m.rows).Named("out_row"),
	}
}

// panel returns the address of a panel. Those past the last repeat it, and their sums are dropped.
func (m *matmul) panel(index tile.Val) tile.Val {
	return m.bits.panelAt(m.weights, index.Min(m.panels.Sub(1)), m.inputs).Named("panel")
}

// nextStage returns the offset of the stage after one in a ring.
func nextStage(stage tile.Val, stages, stageBytes int) tile.Val {
	next := stage.Add(stageBytes)
	return next.Lt(stages*stageBytes).Select(next, 0)
}
