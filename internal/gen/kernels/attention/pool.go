package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// pool is one layer's pages of one layout: [page][KV head].
type pool struct {
	name            string
	base, pageBytes tile.Val
	// layout is nil for the cold pool of an exact cache.
	layout       *kernel.Page
	pageTiles    int
	keys, values side
}

func poolParams(b *tile.Builder, a *plan.Attention, name string, layout *kernel.Page) *pool {
	p := &pool{
		name:      name,
		base:      b.Param(name, ir.Ptr, "is the layer's "+name+" pages: [page][KV head]."),
		pageBytes: b.Param(name+"_page_bytes", ir.I32, "is the size of one KV head's "+name+" page, padding included."),
		layout:    layout,
		pageTiles: a.PageTokens / kernel.TileTokens,
	}
	if layout != nil {
		p.keys = side{Side: &layout.Keys, b: b, name: "key"}
		p.values = side{Side: &layout.Values, b: b, name: "value"}
	}
	return p
}

// headPages is the pages of one KV head in a pool.
type headPages struct {
	*pool
	first, stride tile.Val
}

func (p *pool) ofHead(kvHead, kvHeads tile.Val) headPages {
	return headPages{
		pool:   p,
		first:  p.base.At(kvHead, p.pageBytes).Named("%s_first", p.name),
		stride: p.pageBytes.Mul(kvHeads).Named("%s_stride", p.name),
	}
}

// page looks up the page that holds tile index of a page table.
func (h headPages) page(table, index tile.Val) tile.Val { return table.Word(index.Div(h.pageTiles)) }

// tile returns the address of tile index, given its page.
func (h headPages) tile(page, index tile.Val) tile.Val {
	return h.first.At(page, h.stride).At(index.Rem(h.pageTiles), h.layout.TileBytes)
}

// find returns the address of tile index of a page table.
func (h headPages) find(table, index tile.Val) tile.Val { return h.tile(h.page(table, index), index) }
