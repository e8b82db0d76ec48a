package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// pool is one layer's pages of one layout: [page][KV head].
type pool struct {
	name                 string
	base, pageBytes      tile.Val
	pageTiles, tileBytes int
	keys, values         *side
}

func exactParams(b *tile.Builder, a *plan.Attention) *pool {
	return poolParams(b, a, "exact", &a.Exact, plan.Float(a.KeyFormat.ExactCode()), plan.Float(a.ValueFormat.ExactCode()))
}

func coldParams(b *tile.Builder, a *plan.Attention) *pool {
	return poolParams(b, a, "cold", &a.Cold, a.KeyFormat, a.ValueFormat)
}

func poolParams(b *tile.Builder, a *plan.Attention, name string, layout *kernel.Page, keys, values *kernel.Format) *pool {
	p := &pool{
		name:      name,
		base:      b.Param(name, ir.Ptr, "is the layer's "+name+" pages: [page][KV head]."),
		pageBytes: b.Param(name+"_page_bytes", ir.I32, "is the size of one KV head's "+name+" page, padding included."),
		pageTiles: a.PageTokens / kernel.TileTokens,
		tileBytes: layout.TileBytes,
		keys:      newSide(b, true, a.HeadDim, keys, layout.Keys),
		values:    newSide(b, false, a.HeadDim, values, layout.Values),
	}
	p.keys.addBasis(layout.Basis)
	return p
}

// headPages is the pages of one KV head in a pool.
type headPages struct {
	*pool
	first, stride tile.Val
	// table is set where the pages are read from one list.
	table tile.Val
}

func (p *pool) ofHead(kvHead, kvHeads tile.Val) headPages {
	return headPages{
		pool:   p,
		first:  p.base.At(kvHead, p.pageBytes).Named("%s_first", p.name),
		stride: p.pageBytes.Mul(kvHeads).Named("%s_stride", p.name),
	}
}

// place is the address of a tile, and that of its page.
type place struct{ page, tile tile.Val }

// tile returns the place of a sequence's tile index, given its page.
func (h headPages) tile(page, index tile.Val) place {
	start := h.first.At(page, h.stride).Named("page")
	return place{page: start, tile: start.At(index.Rem(h.pageTiles), h.tileBytes)}
}

func (h headPages) pageOf(tileIndex tile.Val) tile.Val {
	return h.table.Word(tileIndex.Div(h.pageTiles))
}

// find returns the place of tile index of a page table.
func (h headPages) find(table, index tile.Val) place {
	return h.tile(table.Word(index.Div(h.pageTiles)), index)
}
