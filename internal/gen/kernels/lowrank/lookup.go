package lowrank

import (
	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// buildLookup stands in for shrink at the embedding, whose input is a one-hot token.
func buildLookup() (*ir.Kernel, error) {
	head := ir.Kernel{
		Name:    "shrink_tokens",
		Family:  "shrink_tokens",
		Doc:     "Copies each token's column of its slot's down matrix, as one split of shrink would give it. The grid is (rows).",
		Threads: maxRank,
	}
	return tile.Build(head, func(b *tile.Builder) {
		thin := b.Param("thin", ir.Ptr, "receives f32 [rows][top_rank]")
		rowSlots := b.Param("row_slots", ir.Ptr, "is i32 [rows]: each row's slot, or -1")
		slots := b.Param("slots", ir.Ptr, "is the embedding's pair in each slot")
		tokens := b.Param("tokens", ir.Ptr, "is as for embed")
		drawn := b.Param("drawn", ir.Ptr, "is the results of the step before")
		drawnBytes := b.Param("drawn_bytes", ir.I32, "is the size of a record in drawn")
		slotBytes := b.Param("slot_bytes", ir.I32, "is the distance between slots")
		stepBytes := b.Param("step_bytes", ir.I32, "is the size of 16 ranks in a slot")
		topRank := b.Param("top_rank", ir.I32, "is the highest rank of a slot, a multiple of 16")

		row, rank := b.BlockX().Named("row"), b.Thread().Named("rank")
		index := rowSlots.Word(row).Named("slot_index")
		slot := slots.At(index.Max(0), slotBytes).Named("slot")
		b.AdmitNext()
		b.AwaitEarlier()
		b.If(rank.Lt(loadWhere(b, "pair_rank", index.Ge(0), slot, 0, 1)[0].CeilDiv(stepRanks).Mul(stepRanks)), func() {
			token := dense.TokenOf(b, tokens, row, drawn, drawnBytes)
			piece := slot.At(rank.Div(stepRanks), stepBytes).At(token.Div(slabInputs), blockBytes).At(rank.Div(bandRows).Rem(2), pieceBytes)
			low, high := tile.BF16.Unpack(piece.At(rank.Rem(bandRows).Mul(slabInputs/2).Add(token.Rem(slabInputs).Div(2)), 4).Load(headerBytes, 1)[0])
			thin.At(row.Mul(topRank).Add(rank), 4).Store(0, token.Rem(2).Eq(0).Select(low, high).Mul(slot.Load(laneBytes, 1)[0].AsFloat()))
		})
	})
}
