package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// These kernels are for ranks that each hold a run of the vocabulary.

func lookUpShare() program {
	doc := "Writes the embedding of each token that the table has, and zeros for the rest, so that the ranks' sum is the embedding."
	return pointwise("share", "look_up_share", doc, func(b *tile.Builder, width tile.Val) func(row, column tile.Val) {
		out := b.Param("out", ir.Ptr, "is f32 [rows][width]")
		table := b.Param("table", ir.Ptr, "is the embeddings from token first on, bf16 in panels of slabs")
		tokens := b.Param("tokens", ir.Ptr, "is as for embed")
		drawn := b.Param("drawn", ir.Ptr, "is the results of the step before")
		drawnBytes := b.Param("drawn_bytes", ir.I32, "is the size of a record in drawn")
		first := b.Param("first", ir.I32, "is the table's first token")
		count := b.Param("count", ir.I32, "is the number of tokens in the table")
		scale := b.Param("scale", ir.F32, "multiplies the embeddings")
		return func(row, column tile.Val) {
			index := TokenOf(b, tokens, row, drawn, drawnBytes).Sub(first).Named("index")
			x := b.EqualVars("x", 4, b.Float(0))
			b.If(index.Ge(0).And(index.Lt(count)), func() {
				words := tableVector(table, index, column, width).At(column.Rem(vectorInputs), 2).Load(0, 2)
				tile.Assign(x, scaledHalves(words, scale))
			})
			out.At(row, width.Mul(4)).At(column, 4).Store(0, tile.Values(x)...)
		}
	})
}

func joinShares() program {
	return pointwise("join", "join_shares", "Lays the ranks' runs of each row end to end.", func(b *tile.Builder, width tile.Val) func(row, column tile.Val) {
		out := b.Param("out", ir.Ptr, "is f32 [rows][width]")
		shares := b.Param("shares", ir.Ptr, "is f32 [ranks][rows][size]")
		rows := b.Param("rows", ir.I32, "is the number of rows")
		size := b.Param("size", ir.I32, "is the length of a run, a multiple of 4")
		return func(row, column tile.Val) {
			run := shares.At(column.Div(size).Mul(rows).Add(row), size.Mul(4)).Named("run")
			out.At(row, width.Mul(4)).At(column, 4).Store(0, loadFloats(run.At(column.Rem(size), 4), 0)...)
		}
	})
}
