package sparse

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// threadWords is enough for a block to hold the largest tile: 16-bit keys and values of the most channels.
const threadWords = kernel.TileTokens * kernel.MaxHeadDim / blockThreads

// Compact builds the kernel that moves the kept tokens together.
//
// A token never moves to a later place. So a block can work in place, if it goes through
// its tiles in order and reads each round of them before it writes any.
func Compact(name string) (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name:   name,
		Family: "compact",
		Doc: "Copies the bits of the kept tokens into fewer pages, in any format that stores nothing for a whole page. " +
			"A tile is cut into fields of field_bits, each of one token. The grid is (KV heads, layers).",
		Threads: blockThreads,
	}, func(b *tile.Builder) {
		pool := b.Param("pool", ir.Ptr, "is the pages: [layer][page][KV head].")
		pageBytes := b.Param("page_bytes", ir.I32, "is the size of one KV head's page, padding included.")
		layerBytes := b.Param("layer_bytes", ir.I64, "is the distance between layers.")
		tileBytes := b.Param("tile_bytes", ir.I32, "is the size of a tile.")
		pageTiles := b.Param("page_tiles", ir.I32, "is the number of tiles in a page.")
		fieldBits := b.Param("field_bits", ir.I32, "is a power of two, up to 16.")
		owners := b.Param("owners", ir.Ptr, "is i32 [field of a tile]: 16 times which of its token's fields it is, plus the token.")
		places := b.Param("places", ir.Ptr, "is the reverse of owners, in bits from the start of the tile.")
		from := b.Param("from", ir.Ptr, "is an i32 list of the candidates' pages.")
		to := b.Param("to", ir.Ptr, "is an i32 list of the pages to fill. Each is the one at its place in from, or is not in from.")
		picks := b.Param("picks", ir.Ptr, "is i32 [layer][KV head][tokens]: the candidates to keep, rising.")
		tokens := b.Param("tokens", ir.I32, "is the number to keep, in whole pages.")
		kvHeads := b.Param("kv_heads", ir.I32, "is the number of KV heads.")
		b.AdmitNext()
		b.AwaitEarlier()

		pages := pool.Offset(b.BlockY().Apply(ir.Widen).Mul(layerBytes)).At(b.BlockX(), pageBytes).Named("pages")
		tileAt := func(table, index tile.Val) tile.Val {
			return pages.At(table.Word(index.Div(pageTiles)), pageBytes.Mul(kvHeads)).At(index.Rem(pageTiles), tileBytes)
		}
		kept := picks.At(b.BlockY().Mul(kvHeads).Add(b.BlockX()), tokens.Mul(4)).Named("kept")
		tiles, tileWords := tokens.Div(kernel.TileTokens).Named("tiles"), tileBytes.Div(4).Named("tile_words")
		roundTiles, wordFields := b.Int(threadWords*blockThreads).Div(tileWords).Named("round_tiles"), b.Int(32).Div(fieldBits)
		mask := b.Int(1).Shl(fieldBits).Sub(1).Named("mask")

		b.For("first_tile", 0, tiles, roundTiles, func(first tile.Val) {
			last := first.Add(roundTiles).Min(tiles).Sub(1).Named("last_tile")
			own := func(w int) (tileIndex, word tile.Val) {
				index := b.Thread().Add(w * blockThreads)
				return first.Add(index.Div(tileWords)), index.Rem(tileWords)
			}
			words := b.EqualVars("word", threadWords, b.Int(0))
			b.For("field", 0, wordFields, 1, func(field tile.Val) {
				for w, sum := range words {
					tileIndex, word := own(w)
					owner := owners.Word(word.Mul(wordFields).Add(field)).Named("owner")
					slot := owner.Rem(kernel.TileTokens)
					token := kept.Word(tileIndex.Min(last).Mul(kernel.TileTokens).Add(slot)).Named("token")
					bit := places.Word(owner.Sub(slot).Add(token.Rem(kernel.TileTokens))).Named("bit")
					source := tileAt(from, token.Div(kernel.TileTokens)).Word(bit.Div(32))
					sum.Set(sum.Or(source.Shr(bit.Rem(32)).And(mask).Shl(field.Mul(fieldBits))))
				}
			})
			b.Barrier()
			for w, sum := range words {
				tileIndex, word := own(w)
				b.If(tileIndex.Le(last), func() { tileAt(to, tileIndex).At(word, 4).Store(0, sum.Val) })
			}
		})
	})
}
