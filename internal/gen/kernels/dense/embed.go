package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// embed reads the table in the matmul's layout, so a tied head needs no second copy.
func embed() program {
	const threads = 128
	head := ir.Kernel{
		Family:    "embed",
		Doc:       "Starts the residual stream from each token's embedding. The grid is (rows, tiles of channels).",
		Threads:   threads,
		Constants: map[string]int{"tile_channels": threads * laneInputs},
	}
	return program{"embed", head, func(b *tile.Builder) {
		out := b.Param("out", ir.Ptr, "is the residual stream, f32 [rows][hidden]")
		table := b.Param("table", ir.Ptr, "is the embeddings, bf16 in fragment order")
		tokens := b.Param("tokens", ir.Ptr, "is the token ids, i32 [rows]")
		hidden := b.Param("hidden", ir.I32, "is the number of channels, a multiple of 8")

		row := b.BlockX().Named("row")
		channel := b.BlockY().Mul(threads).Add(b.Thread()).Mul(laneInputs).Named("channel")
		b.If(channel.Lt(hidden), func() {
			token := tokens.Word(row).Named("token")
			b.Note("Find the lane and the fragment that hold eight channels of the token.")
			lane := token.Rem(panelOutputs).Div(laneOutputs).Mul(4).Add(b.InGroup()).Named("holder")
			within := lane.Mul(vectorBytes).Add(token.Div(2).Rem(2).Mul(fragmentBytes)).Add(token.Rem(2).Mul(4))
			source := panelAt(table, token.Div(panelOutputs), hidden).At(channel.Div(blockInputs), blockBytes).Offset(within).Named("source")
			target := out.At(row, hidden.Mul(4)).At(channel, 4).Named("target")
			for step := range blockSteps {
				x0, x1 := tile.BF16.Unpack(source.Load(step*stepBytes, 1)[0])
				x2, x3 := tile.BF16.Unpack(source.Load(step*stepBytes+8, 1)[0])
				target.Store(step*vectorBytes, x0, x1, x2, x3)
			}
		})
	}}
}
