package kvplan

import (
	"slices"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

func (f *File) geometry(pageTokens int) pages.Geometry {
	g := pages.DefaultGeometry(pageTokens, true)
	if f.Sink != nil {
		g.SinkPages = g.PagesOf(*f.Sink)
	}
	if f.Recent != nil {
		g.RecentPages = g.PagesOf(*f.Recent)
	}
	g.Tiers = max(1, len(f.Tiers))
	for tier := range g.Tiers - 1 {
		g.TierPages[tier] = g.PagesOf(f.Tiers[tier].Tokens)
	}
	return g
}

// defaultPageTokens is that of the first kernels that can serve the whole plan. It
// does not depend on the device, so that the CPU and a GPU compress the same pages.
func (p *Plan) defaultPageTokens(lib *kernel.Library, layers []model.Attention) int {
	var offered []int
	fallback := 0
	for layer, pair := range p.Pairs() {
		var sizes []int
		for i := range lib.Attention {
			if a := &lib.Attention[i]; a.HeadDim == layers[layer].HeadDim && a.Keys == pair.Keys.Name && a.Values == pair.Values.Name {
				sizes = append(sizes, a.PageTokens)
			}
		}
		if fallback == 0 {
			offered = sizes
		}
		offered = slices.DeleteFunc(offered, func(size int) bool { return !slices.Contains(sizes, size) })
		fallback = max(fallback, pair.pageTokens())
	}
	if len(offered) > 0 {
		return offered[0]
	}
	return max(fallback, kernel.TileTokens)
}

// simplify makes a plan that compresses nothing the exact cache.
func (p *Plan) simplify() {
	for _, pair := range p.Pairs() {
		if pair.Compressed() {
			return
		}
	}
	p.Geometry = pages.DefaultGeometry(p.Geometry.PageTokens, false)
	for _, heads := range p.Heads {
		for i := range heads {
			heads[i].Tiers = []Pair{heads[i].Coldest()}
		}
	}
}
