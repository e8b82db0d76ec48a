package attention

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// partials is where decode and prefill leave their results for merge.
type partials struct{ outputs, stats tile.Val }

func partialParams(b *tile.Builder) partials {
	return partials{
		outputs: b.Param("partials", ir.Ptr, "is f32 [slot][head][channel]: values summed with weights 2^(score - maximum)."),
		stats:   b.Param("stats", ir.Ptr, "is f32 [slot][head][2]: that maximum, and the sum of the weights."),
	}
}

func queriesParam(b *tile.Builder) tile.Val {
	return b.Param("queries", ir.Ptr, "is [row][head][channel] in the 16-bit type of exact keys, as append writes it.")
}

func kvHeadsParam(b *tile.Builder) tile.Val {
	return b.Param("kv_heads", ir.I32, "is the number of KV heads.")
}

func groupParam(b *tile.Builder) tile.Val {
	return b.Param("group", ir.I32, "is the number of query heads for each KV head.")
}

func softcapParam(b *tile.Builder) tile.Val {
	return b.Param("softcap", ir.F32, "bounds the scores, in their units of log 2; zero for no bound.")
}

func mapParams(b *tile.Builder) (maps, mapped tile.Val) {
	return b.Param("maps", ir.Ptr, "is f32 [KV head][1 + 2 · head dim][channel]: the keys' mean, their matrix, and the queries'."),
		b.Param("mapped", ir.I32, "is zero when there are no maps.")
}

func summariesParam(b *tile.Builder) tile.Val {
	return b.Param("summaries", ir.Ptr, "is [page][KV head], each with a byte for every channel's maximum, "+
		"one for every minimum, and an f32 scale, in 2 · head dim + 16 bytes.")
}

// destination is the result of attention.
type destination struct{ first, rowBytes tile.Val }

func destinationParams(b *tile.Builder) destination {
	return destination{
		first:    b.Param("out", ir.Ptr, "is row 0 of the result: bf16 [head][channel]."),
		rowBytes: b.Param("out_row_bytes", ir.I32, "is the distance between rows of out."),
	}
}

func (d destination) write(t team, row, head tile.Val, x []tile.Val) {
	t.storeHalves(d.first.At(row, d.rowBytes).At(head, 2*t.headDim), tile.BF16, x)
}
