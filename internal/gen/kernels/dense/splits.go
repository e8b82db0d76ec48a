package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// panelTeam is the number of lanes that hold a row of a panel, with a quad each.
const panelTeam = panelOutputs / quadOutputs

// sumSplits ends a matmul whose inputs were split over blocks. It adds in a
// fixed order, so results repeat bit for bit.
func sumSplits() program {
	const (
		threads = 128
		// together is the number of loads that a thread has in flight.
		together = 4
		// minBlocks caps the registers, so that a block of the next matmul finds room beside these.
		minBlocks = 12
	)
	head := ir.Kernel{
		Name:   "sum_splits",
		Family: "sum_splits",
		Doc: "Adds the partial sums of a split matmul and applies its epilogue, but for the division, which the splits have done. " +
			"The grid is (rows, tiles of outputs).",
		Threads:   threads,
		MinBlocks: minBlocks,
		Constants: map[string]int{"tile_outputs": threads * quadOutputs},
	}
	return program{"sum", head, func(b *tile.Builder) {
		f := NewFinisher(b, threads)
		partials := b.Param("partials", ir.Ptr, "is the partial sums, f32 [splits][rows][outputs]")
		splits := b.Param("splits", ir.I32, "is the number of splits, or zero for the epilogue alone")

		f.Finish(func() []tile.Val {
			sums := b.EqualVars("sum", 4, b.Float(0))
			b.For("split", 0, splits, together, func(first tile.Val) {
				var wanted, addresses []tile.Val
				for i := range together {
					split := first.Add(i)
					wanted = append(wanted, f.Output.Lt(f.outputs).And(split.Lt(splits)))
					addresses = append(addresses, partials.At(split.Mul(f.rows).Add(f.Row).Mul(f.outputs).Add(f.Output), 4))
				}
				for _, term := range f.loadWhere("term", wanted, addresses) {
					tile.Assign(sums, addAll(tile.Values(sums), term))
				}
			})
			return tile.Values(sums)
		})
	}}
}
