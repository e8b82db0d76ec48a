package dense

import (
	"fmt"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// matmulTile is the part of the result that one block computes.
type matmulTile struct {
	rows, outputs int
	// splitSlabs is the fewest slabs that are worth a block of their own.
	splitSlabs int
}

func (t matmulTile) program(e epilogue, warps, minBlocks int, body func(*matmul)) program {
	return program{
		role: fmt.Sprintf("matmul%d_%s", t.rows, e.name),
		head: ir.Kernel{
			Family: "matmul",
			Doc: "Multiplies rows of activations by a weight matrix, on the tensor cores. " +
				"The grid is (row tiles, output tiles, splits of the inputs). " +
				"Split z writes its partial sums to rows z*rows and up of out.",
			Threads:   warps * ir.WarpLanes,
			MinBlocks: minBlocks,
			Constants: map[string]int{
				"tile_rows": t.rows, "tile_outputs": t.outputs, "slab_inputs": slabInputs, "min_split_slabs": t.splitSlabs,
			},
		},
		body: func(b *tile.Builder) { body(newMatmul(b, t, e)) },
	}
}

// matmul holds the arguments of a product, and a block's share of it.
type matmul struct {
	*tile.Builder
	epilogue                                  epilogue
	out, x, weights, rows, outputs, inputs    tile.Val
	firstRow, firstPanel, firstSlab, endSlabs tile.Val
}

func newMatmul(b *tile.Builder, t matmulTile, e epilogue) *matmul {
	m := &matmul{Builder: b, epilogue: e}
	m.out = b.Param("out", ir.Ptr, outDoc)
	m.x = b.Param("x", ir.Ptr, "is the activations, bf16 [rows][inputs]")
	m.weights = b.Param("weights", ir.Ptr, "is the matrix, bf16 in fragment order")
	m.rows = b.Param("rows", ir.I32, "is the number of rows")
	m.outputs = b.Param("outputs", ir.I32, "is the number of sums in a row, a multiple of 4")
	m.inputs = b.Param("inputs", ir.I32, "is the number of terms in a sum, a multiple of 8")
	splitSlabs := b.Param("split_slabs", ir.I32, "is the number of slabs of inputs in a split")

	m.firstRow = b.BlockX().Mul(t.rows).Named("first_row")
	m.firstPanel = b.BlockY().Mul(t.outputs / panelOutputs).Named("first_panel")
	m.firstSlab = b.BlockZ().Mul(splitSlabs).Named("first_slab")
	m.endSlabs = m.firstSlab.Add(splitSlabs).Min(ceilDiv(m.inputs, slabInputs).Named("slabs")).Named("end_slab")
	return m
}

// activations returns the address of a row of the block's tile. Rows past the
// last repeat it, and their sums are dropped.
func (m *matmul) activations(row tile.Val) tile.Val {
	return m.x.At(m.firstRow.Add(row).Min(m.rows.Sub(1)), m.inputs.Mul(2).Named("row_bytes")).Named("x_row")
}

// inputOffset returns the byte offset in a row of a slab's vector. Vectors
// past the last repeat it, and meet weights of zero.
func (m *matmul) inputOffset(slab, vector tile.Val) tile.Val {
	input := slab.Mul(slabInputs).Add(vector.Mul(laneInputs))
	return input.Min(m.inputs.Sub(laneInputs)).Mul(2).Named("x_offset")
}

// result places a lane's sums for a row and a panel of the block's tile.
func (m *matmul) result(row, panel tile.Val, sums []tile.Val) result {
	row = m.firstRow.Add(row).Named("row")
	output := m.firstPanel.Add(panel).Mul(panelOutputs).Add(m.Group().Mul(laneOutputs)).Named("output")
	size := m.epilogue.sumBytes
	return result{
		sums:   sums,
		at:     m.out.At(m.BlockZ().Mul(m.rows).Add(row), m.outputs.Mul(size)).At(output, size).Named("target"),
		inside: row.Lt(m.rows).And(output.Lt(m.outputs)).Named("inside"),
	}
}

// panelSums is a warp's sums for one panel, by group of rows and by fragment.
type panelSums [][]tile.Accumulator

func newPanelSums(b *tile.Builder, name string, rows int) panelSums {
	sums := make(panelSums, rows/groupRows)
	for group := range sums {
		sums[group] = b.Accumulators(fmt.Sprintf("%s%d", name, group), panelFragments)
	}
	return sums
}

// addProduct adds one block of inputs. x holds a vector for each group of rows.
func (s panelSums) addProduct(weights weightBlock, x [][]tile.Val) {
	for step := range weights {
		for group := range s {
			operand := tile.B{Type: tile.BF16, Words: [2]tile.Val(x[group][2*step:])}
			for f, fragment := range weights[step] {
				s[group][f].AddProduct(fragment, operand)
			}
		}
	}
}

// laneRows is the number of rows of which a lane holds sums.
func (s panelSums) laneRows() int { return 2 * len(s) }

// row returns the lane's four adjacent sums in the i-th of its rows.
func (s panelSums) row(i int) []tile.Val {
	low, high := s[i/2][0].Get(), s[i/2][1].Get()
	return []tile.Val{low[i%2], low[i%2+2], high[i%2], high[i%2+2]}
}

// laneRow returns the i-th of the rows of which a lane holds sums.
func laneRow(b *tile.Builder, i tile.Val) tile.Val {
	return b.InGroup().Mul(2).Add(i.Shr(1).Mul(groupRows).Add(i.And(1)))
}
