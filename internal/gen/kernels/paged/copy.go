package paged

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

func buildCopyPages() (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name: "copy_pages", Family: "copy_pages", Threads: threads,
		Doc: "Copies pages from one pool to another. The grid is (moves, KV heads).",
	}, func(b *tile.Builder) {
		source := b.Param("source", ir.Ptr, "is a pool: [page][KV head].")
		target := b.Param("target", ir.Ptr, "is another.")
		pageBytes := b.Param("page_bytes", ir.I32, "is the size of one KV head's page, a multiple of 16.")
		kvHeads := b.Param("kv_heads", ir.I32, "is the number of KV heads.")
		move := b.Param("moves", ir.Ptr, "is i32 [move][2]: a page of source and one of target, or -1 twice for no move.").At(b.BlockX(), 8).Load(0, 2)
		b.AdmitNext()
		b.If(move[0].Ge(0), func() {
			from := source.At(move[0], pageBytes.Mul(kvHeads)).At(b.BlockY(), pageBytes).Named("from")
			to := target.At(move[1], pageBytes.Mul(kvHeads)).At(b.BlockY(), pageBytes).Named("to")
			each(b, "piece", 0, pageBytes.Div(16), func(i tile.Val) { to.At(i, 16).Store(0, from.At(i, 16).Load(0, 4)...) })
		})
	})
}

// The values of widen_heads' source_type.
const (
	sourceBF16 = iota
	sourceF16
	sourceF32
)

func buildWidenHeads() (*ir.Kernel, error) {
	const quad = 4
	return tile.Build(ir.Kernel{
		Name: "widen_heads", Family: "widen_heads", Threads: threads, Constants: map[string]int{"block_numbers": quad * threads},
		Doc: "Copies one or two strided tensors to f32, for append. A block takes block_numbers numbers, " +
			"and the grid is (blocks for one tensor, tensors).",
	}, func(b *tile.Builder) {
		var tensors [2][]tile.Val
		for i, name := range []string{"first", "second"} {
			tensors[i] = []tile.Val{
				b.Param(name, ir.Ptr, "is [row][head][channel], with each head aligned to four numbers."),
				b.Param(name+"_row_bytes", ir.I32, "is the distance between its rows."),
				b.Param(name+"_head_bytes", ir.I32, "is the distance between its heads."),
				b.Param(name+"_out", ir.Ptr, "receives it as f32 [row][head][channel]."),
			}
		}
		sourceType := b.Param("source_type", ir.I32, "is 0 for bf16, 1 for f16 and 2 for f32.")
		rows := b.Param("rows", ir.I32, "is the number of rows.")
		heads := b.Param("heads", ir.I32, "is the number of heads.")
		quads := b.Param("head_dim", ir.I32, "is the number of channels, a multiple of 4.").Div(quad).Named("quads")

		b.AdmitNext()
		own := b.Vars("own", tensors[0])
		b.If(b.BlockY().Ne(0), func() { tile.Assign(own, tensors[1]) })
		index := b.BlockX().Mul(threads).Add(b.Thread()).Named("index")
		vector := index.Div(quads).Named("vector")
		b.If(vector.Lt(rows.Mul(heads)), func() {
			source := own[0].At(vector.Div(heads), own[1]).At(vector.Rem(heads), own[2]).Named("source")
			out := own[3].At(index, 4*quad).Named("out")
			b.If(sourceType.Eq(sourceF32), func() { out.Store(0, source.At(index.Rem(quads), 4*quad).Load(0, 4)...) })
			for code, half := range []tile.Half{sourceBF16: tile.BF16, sourceF16: tile.F16} {
				b.If(sourceType.Eq(code), func() { out.Store(0, half.Widen(source.At(index.Rem(quads), 2*quad).Load(0, 2))...) })
			}
		})
	})
}
