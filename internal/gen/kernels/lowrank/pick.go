package lowrank

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const ladderRungs = 8

// buildPickRanks settles the ranks that the host could not, since it plans a step before it has the last one's draws.
func buildPickRanks() (*ir.Kernel, error) {
	const threads = 128
	head := ir.Kernel{
		Name:      "pick_ranks",
		Family:    "pick_ranks",
		Doc:       "Gives each row its fixed rank, or that of the ladder for the entropy of an earlier draw. The grid is (tiles of rows).",
		Threads:   threads,
		Constants: map[string]int{"tile_rows": threads},
	}
	return tile.Build(head, func(b *tile.Builder) {
		ranks := b.Param("ranks", ir.Ptr, "receives i32 [rows]")
		wanted := b.Param("wanted", ir.Ptr, "is i32 [rows]: a rank, or -1-i to follow entropy i")
		ladder := b.Param("ladder", ir.Ptr, "is 8 pairs of an f32 threshold and an i32 rank; the highest rank wins of the first and those that the entropy is above")
		entropies := b.Param("entropies", ir.Ptr, "is the first f32 entropy of the step before")
		entropyBytes := b.Param("entropy_bytes", ir.I32, "is the distance between entropies")
		rows := b.Param("rows", ir.I32, "is the number of rows")

		row := b.BlockX().Mul(threads).Add(b.Thread()).Named("row")
		rank := b.Var("rank", wanted.Word(row.Min(rows.Sub(1))))
		var rungs [][]tile.Val
		for i := range ladderRungs {
			rungs = append(rungs, ladder.Load(8*i, 2))
		}
		b.AdmitNext()
		b.AwaitEarlier()
		b.If(rank.Lt(0), func() {
			entropy := entropies.At(rank.Xor(-1), entropyBytes).Load(0, 1)[0].AsFloat().Named("entropy")
			rank.Set(rungs[0][1])
			for _, rung := range rungs[1:] {
				rank.Set(entropy.Gt(rung[0].AsFloat()).Select(rank.Max(rung[1]), rank))
			}
		})
		b.If(row.Lt(rows), func() { ranks.At(row, 4).Store(0, rank.Val) })
	})
}
