package experts

import (
	"fmt"

	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// matmuls returns the products for a decoder's weights. The staged ones' rings fit every GPU.
func matmuls(d kernel.Decoder) []program {
	bits := dense.WeightsOf(d).SlabBits()
	stages := map[int][2]int{16: {8, 4}, 8: {10, 5}, 4: {12, 6}}[bits]
	// Narrow tiles spread a single row's experts over all multiprocessors.
	low := dense.Tile{Method: dense.Staged, Rows: 16, Outputs: 64, Warps: 2, Stages: stages[0]}
	high := dense.Tile{Method: dense.Staged, Rows: 64, Outputs: 128, Warps: 4, Stages: stages[1]}
	highest := dense.Tile{Method: dense.Warpgroup, Rows: 128, Outputs: 128, Warps: 8, Stages: 6}
	return []program{routeAndMultiply(low, d), multiply(low, d), multiply(high, d), multiply(highest, d)}
}

func matmulHead(family string, t dense.Tile, d kernel.Decoder, doc string) ir.Kernel {
	return ir.Kernel{
		Name: fmt.Sprintf("%s_%s_%s", family, dense.WeightsOf(d).Name, t), Family: family, Doc: doc, Threads: t.Threads(), MinBlocks: 1,
		Constants: map[string]int{"bits": d.Bits, "scheme": d.Scheme.Number(), "tile_rows": t.Rows, "tile_outputs": t.Outputs},
	}
}

func multiply(t dense.Tile, d kernel.Decoder) program {
	head := matmulHead("experts_matmul", t, d, "Multiplies each tile of pairs by its expert's matrix, with a matmul's epilogue. "+
		"The matrices lie end to end, and out has a row for each pair. The grid is (tiles of outputs, tiles), or (blocks) if it is persistent.")
	if t.Method == dense.Warpgroup {
		head.Constants["persistent"] = 1
	}
	return program{head, func(b *tile.Builder) {
		t.Grouped(b, dense.WeightsOf(d), func() dense.Group {
			owners := b.Param("owners", ir.Ptr, "is "+ownersDoc)
			members := b.Param("members", ir.Ptr, "is "+membersDoc)
			sources := b.Param("sources", ir.Ptr, "is like members, but has the pairs' rows of x")
			used := b.Param("used", ir.Ptr, "is "+usedDoc+", which only a persistent kernel reads")
			b.AwaitEarlier()
			from := func(list tile.Val) func(tile.Val) tile.Val {
				return func(index tile.Val) tile.Val { return list.Word(index) }
			}
			return dense.Group{Tiles: used.Word(0), Matrix: from(owners), Source: from(sources), Target: from(members)}
		})
	}}
}

// routeAndMultiply spares a lone row two launches: every block routes it for itself.
func routeAndMultiply(t dense.Tile, d kernel.Decoder) program {
	head := matmulHead("experts_single", t, d, "Is experts_route, experts_sort and experts_matmul for one row, whose "+
		"pairs get a tile each. The grid is (tiles of outputs, chosen).")
	return program{head, func(b *tile.Builder) {
		t.Grouped(b, dense.WeightsOf(d), func() dense.Group {
			owners := b.Param("owners", ir.Ptr, "receives "+ownersDoc)
			members := b.Param("members", ir.Ptr, "receives "+membersDoc)
			c, held, pair := newChooser(b, t.Threads()), heldParams(b), b.BlockY()
			c.choose(b.Int(0))
			expert, score := c.winner(pair)
			alone := func(row tile.Val) func(tile.Val) tile.Val {
				return func(line tile.Val) tile.Val { return line.Rem(t.Rows).Eq(0).Select(row, none) }
			}
			owner := held.place(expert)
			group := dense.Group{Matrix: func(tile.Val) tile.Val { return owner }, Source: alone(b.Int(0)), Target: alone(pair)}
			b.If(b.BlockX().Eq(0).And(b.Thread().Lt(t.Rows)), func() {
				members.At(pair.Mul(t.Rows).Add(b.Thread()), 4).Store(0, group.Target(b.Thread()))
				b.If(b.Thread().Eq(0), func() {
					c.publish(pair, expert, score)
					owners.At(pair, 4).Store(0, owner)
				})
			})
			return group
		})
	}}
}
