package experts

import (
	"fmt"

	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// matmuls returns the products for weights of so many bits. Their rings fit every GPU.
func matmuls(bits int) []program {
	stages := map[int][2]int{16: {5, 4}, 8: {8, 5}, 4: {10, 6}}[bits]
	low := dense.Tile{Method: dense.Staged, Rows: 16, Outputs: 128, Warps: 4, Stages: stages[0]}
	high := dense.Tile{Method: dense.Staged, Rows: 64, Outputs: 128, Warps: 4, Stages: stages[1]}
	return []program{routeAndMultiply(low, bits), multiply(low, bits), multiply(high, bits)}
}

func matmulHead(family string, t dense.Tile, bits int, doc string) ir.Kernel {
	return ir.Kernel{
		Name: fmt.Sprintf("%s_b%d_%s", family, bits, t), Family: family, Doc: doc, Threads: t.Threads(), MinBlocks: 1,
		Constants: map[string]int{"bits": bits, "tile_rows": t.Rows, "tile_outputs": t.Outputs},
	}
}

func multiply(t dense.Tile, bits int) program {
	head := matmulHead("experts_matmul", t, bits, "Multiplies each tile of pairs by its expert's matrix, with a matmul's epilogue. "+
		"The matrices lie end to end, and out has a row for each pair. The grid is (tiles of outputs, tiles).")
	return program{head, func(b *tile.Builder) {
		t.Grouped(b, bits, func() dense.Group {
			owners := b.Param("owners", ir.Ptr, "is "+ownersDoc)
			members := b.Param("members", ir.Ptr, "is "+membersDoc)
			sources := b.Param("sources", ir.Ptr, "is like members, but has the pairs' rows of x")
			b.AwaitEarlier()
			lineOf := func(list tile.Val) func(tile.Val) tile.Val {
				return func(line tile.Val) tile.Val { return list.Word(b.BlockY().Mul(t.Rows).Add(line)) }
			}
			return dense.Group{Matrix: owners.Word(b.BlockY()).Named("owner"), Source: lineOf(sources), Target: lineOf(members)}
		})
	}}
}

// routeAndMultiply spares a lone row two launches: every block routes it for itself.
func routeAndMultiply(t dense.Tile, bits int) program {
	head := matmulHead("experts_single", t, bits, "Is experts_route, experts_sort and experts_matmul for one row, whose "+
		"pairs get a tile each. The grid is (tiles of outputs, chosen).")
	return program{head, func(b *tile.Builder) {
		t.Grouped(b, bits, func() dense.Group {
			owners := b.Param("owners", ir.Ptr, "receives "+ownersDoc)
			members := b.Param("members", ir.Ptr, "receives "+membersDoc)
			c, held, pair := newChooser(b, t.Threads()), heldParams(b), b.BlockY()
			c.choose(b.Int(0))
			expert, score := c.winner(pair)
			alone := func(row tile.Val) func(tile.Val) tile.Val {
				return func(line tile.Val) tile.Val { return line.Eq(0).Select(row, none) }
			}
			group := dense.Group{Matrix: held.place(expert), Source: alone(b.Int(0)), Target: alone(pair)}
			b.If(b.BlockX().Eq(0).And(b.Thread().Lt(t.Rows)), func() {
				members.At(pair.Mul(t.Rows).Add(b.Thread()), 4).Store(0, group.Target(b.Thread()))
				b.If(b.Thread().Eq(0), func() {
					c.publish(pair, expert, score)
					owners.At(pair, 4).Store(0, group.Matrix)
				})
			})
			return group
		})
	}}
}
