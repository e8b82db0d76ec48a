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
	programs := []program{routeAndMultiply(low, d), multiply(low, d), multiply(high, d), multiply(highest, d)}
	if piped := (dense.Tile{Method: dense.Piped, Rows: low.Rows, Outputs: 64, Warps: 4, Stages: 8}); piped.Check(bits) == nil {
		programs = append(programs, routeAndMultiply(piped, d), multiply(piped, d))
	}
	if dense.WeightsOf(d).NeedsWarpgroups() {
		programs = append(programs, multiply(dense.Tile{Method: dense.Warpgroup, Rows: high.Rows, Outputs: 128, Warps: 4, Stages: 7}, d))
	}
	return programs
}

func matmulHead(family string, t dense.Tile, d kernel.Decoder, doc string) ir.Kernel {
	head := ir.Kernel{
		Name: fmt.Sprintf("%s_%s_%s", family, dense.WeightsOf(d).Name, t), Family: family, Doc: doc, Threads: t.Threads(), MinBlocks: 1,
		Constants: map[string]int{"bits": d.Bits, "scheme": d.Scheme.Number(), "tile_rows": t.Rows, "tile_outputs": t.Outputs},
	}
	if t.Method.ForHopper() {
		head.Constants["persistent"] = 1
	}
	return head
}

func multiply(t dense.Tile, d kernel.Decoder) program {
	head := matmulHead("experts_matmul", t, d, "Multiplies each tile of pairs by its expert's matrix, with a matmul's epilogue. "+
		"The matrices lie end to end, and out has a row for each pair. The grid is (tiles of outputs, tiles), or (blocks) if it is persistent.")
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
		"pairs get a tile each. The grid is (tiles of outputs, chosen), or (blocks) if it is persistent.")
	return program{head, func(b *tile.Builder) {
		t.Grouped(b, dense.WeightsOf(d), func() dense.Group {
			owners := b.Param("owners", ir.Ptr, "receives "+ownersDoc)
			members := b.Param("members", ir.Ptr, "receives "+membersDoc)
			used := b.Param("used", ir.Ptr, "receives "+usedDoc)
			c, held := newChooser(b, t.Threads()), heldParams(b)
			c.choose(b.Int(0))
			first := func(line tile.Val) tile.Val { return line.Rem(t.Rows).Eq(0) }
			group := dense.Group{
				Tiles: c.chosen,
				Matrix: func(pair tile.Val) tile.Val {
					expert, _ := c.winner(pair)
					return held.place(expert)
				},
				Source: func(line tile.Val) tile.Val { return first(line).Select(b.Int(0), none) },
				Target: func(line tile.Val) tile.Val { return first(line).Select(line.Div(t.Rows), none) },
			}
			b.If(b.BlockX().Add(b.BlockY()).Eq(0), func() {
				b.For("line", b.Thread(), c.chosen.Mul(t.Rows), t.Threads(), func(line tile.Val) { members.At(line, 4).Store(0, group.Target(line)) })
				pair := b.Thread()
				b.If(pair.Lt(c.chosen), func() {
					expert, score := c.winner(pair)
					c.publish(pair, expert, score)
					owners.At(pair, 4).Store(0, held.place(expert))
				})
				b.If(pair.Eq(0), func() { used.Store(0, c.chosen) })
			})
			return group
		})
	}}
}
