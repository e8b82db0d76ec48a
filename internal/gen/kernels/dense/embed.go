package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// embed reads the table in the matmul's layout, so a tied head needs no second copy.
func embed() program {
	const threads = 128
	head := ir.Kernel{
		Name:   "embed",
		Family: "embed",
		Doc: "Starts the residual stream from each token's embedding, and the first norm as a matmul's epilogue would. " +
			"The grid is (rows, tiles of channels).",
		Threads:   threads,
		Constants: map[string]int{"tile_channels": threads * vectorInputs},
	}
	return program{"embed", head, func(b *tile.Builder) {
		out := b.Param("out", ir.Ptr, "is the residual stream, f32 [rows][hidden]")
		gains := b.Param("gains", ir.Ptr, "is the weights of the first norm, f32 [hidden]")
		normed := b.Param("normed", ir.Ptr, "receives out times the gains, bf16 [rows][hidden]")
		squares := b.Param("squares", ir.Ptr, squaresDoc)
		table := b.Param("table", ir.Ptr, "is the embeddings, bf16 in panels of slabs")
		tokens := b.Param("tokens", ir.Ptr, "is i32 [rows]: a token id, or -1-i for the token that starts record i of drawn")
		drawn := b.Param("drawn", ir.Ptr, "is the results of the step before")
		drawnBytes := b.Param("drawn_bytes", ir.I32, "is the size of a record in drawn")
		hidden := b.Param("hidden", ir.I32, "is the number of channels, a multiple of 8")
		scale := b.Param("scale", ir.F32, "multiplies the embeddings")
		norms := b.Param("norms", ir.I32, "is zero to leave gains, normed and squares alone")

		b.AdmitNext()
		b.AwaitEarlier()
		row := b.BlockX().Named("row")
		wanted := b.BlockY().Mul(threads).Add(b.Thread()).Mul(vectorInputs)
		inside, channel := wanted.Lt(hidden).Named("inside"), wanted.Min(hidden.Sub(vectorInputs)).Named("channel")
		x := scaledHalves(tableVector(table, TokenOf(b, tokens, row, drawn, drawnBytes), channel, hidden).Load(0, 4), scale)
		gain := b.EqualVars("gain", vectorInputs, b.Float(0))
		b.If(norms.Ne(0), func() {
			tile.Assign(gain, append(loadFloats(gains.At(channel, 4), 0), loadFloats(gains.At(channel, 4), vectorBytes)...))
		})
		sum := inside.Select(sumOfSquares(x), 0).Sum(tile.WithinGroup)
		b.If(inside, func() {
			target := out.At(row, hidden.Mul(4)).At(channel, 4).Named("target")
			target.Store(0, x[:4]...)
			target.Store(vectorBytes, x[4:]...)
		})
		b.If(inside.And(norms.Ne(0)), func() {
			normed.At(row, hidden.Mul(2)).At(channel, 2).Store(0, gained(x, tile.Values(gain))...)
			b.If(b.InGroup().Eq(0), func() {
				squares.At(row.Mul(squareVectors(hidden)), vectorBytes).At(channel.Div(panelOutputs), 4).Store(0, sum)
			})
		})
	}}
}

// TokenOf resolves a row's token, which may be one that the step before drew.
func TokenOf(b *tile.Builder, tokens, row, drawn, drawnBytes tile.Val) tile.Val {
	token := b.Var("token", tokens.Word(row))
	b.If(token.Lt(0), func() { token.Set(drawn.At(token.Xor(-1), drawnBytes).Load(0, 1)[0]) })
	return token.Val
}

// tableVector returns where a table has the vector with one channel of a token.
func tableVector(table, token, channel, hidden tile.Val) tile.Val {
	quad := token.Rem(panelOutputs).Div(quadOutputs)
	line := token.Rem(quadOutputs).Mul(groupRows).Add(quad.Rem(4).Mul(2)).Add(quad.Div(4)).Named("line")
	slab := wide.panelAt(table, token.Div(panelOutputs), hidden).At(channel.Div(slabInputs), wide.slabBytes())
	return slab.Offset(swizzled(line, channel.Div(vectorInputs).Rem(lineVectors)))
}

func scaledHalves(words []tile.Val, scale tile.Val) (x []tile.Val) {
	for _, word := range words {
		low, high := tile.BF16.Unpack(word)
		x = append(x, low.Mul(scale), high.Mul(scale))
	}
	return x
}
