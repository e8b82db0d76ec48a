package kvplan

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// Uniform returns the plan with one pair of formats everywhere, and no calibration.
// Zero page tokens are the default for the formats.
func Uniform(layers []model.Attention, pair Pair, pageTokens int) (*Plan, error) {
	pageTokens = cmp.Or(pageTokens, pair.pageTokens())
	plan := &Plan{Geometry: pages.DefaultGeometry(pageTokens, pair.Compressed())}
	for _, layer := range layers {
		err := cmp.Or(pair.Keys.Fits(true, layer.HeadDim, pageTokens), pair.Values.Fits(false, layer.HeadDim, pageTokens))
		if err != nil {
			return nil, err
		}
		heads := make([]Head, layer.KVHeads)
		for i := range heads {
			heads[i].Tiers = []Pair{pair}
		}
		plan.Heads = append(plan.Heads, heads)
	}
	if pair.Keys.Calibrated() {
		return nil, fmt.Errorf("format %s needs calibration; %s", pair.Keys.Name, calibrateRemedy)
	}
	return plan, nil
}

// Compressed reports whether either format is.
func (p Pair) Compressed() bool { return p.Keys.Compressed() || p.Values.Compressed() }

// String spells the pair as --kv does.
func (p Pair) String() string { return PairName(p.Keys.Name, p.Values.Name) }

// PairName is one name if the two are equal, and else KEYS/VALUES.
func PairName(keys, values string) string {
	if keys == values {
		return keys
	}
	return keys + "/" + values
}

// pageTokens is the page size when no kernel settles it. A basis in each page
// only pays in long ones.
func (p Pair) pageTokens() int {
	const basisPageTokens = 64
	switch {
	case p.Keys.Basis != kernel.PageBasis:
		return kernel.TileTokens
	case p.Keys.Rank < basisPageTokens:
		return basisPageTokens
	}
	return maxPageTokens
}

// Pairs yields the formats of every head and tier, with the layer's number.
func (p *Plan) Pairs() iter.Seq2[int, Pair] {
	return func(yield func(int, Pair) bool) {
		for layer, heads := range p.Heads {
			for _, head := range heads {
				for _, pair := range head.Tiers {
					if !yield(layer, pair) {
						return
					}
				}
			}
		}
	}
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
