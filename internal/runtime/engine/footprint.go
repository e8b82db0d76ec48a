package engine

import (
	"slices"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

func inPool(counts pages.Counts, pool int) int64 { return int64(*counts.Of(pool)) }

// form is a way in which KV heads are stored and read in one pool.
type form struct {
	pool, tier, window int
	// format is a name, or KEYS/VALUES.
	format string
	// compressedSides counts keys and values: 0, 1 or 2.
	compressedSides int
	// summaryBytes is the size of one head's summary of a page, if it keeps one. The share's bytes include it.
	summaryBytes int
}

// share is the part of a pool's page that the KV heads of one form take.
type share struct {
	form
	// values counts a token's keys and values.
	heads, values, bytes int64
}

// footprint is the size of a plan's pages. It is that of the kernels' layouts,
// padding included, and where there is no kernel that of codes and scales alone.
// The device does not change it.
type footprint struct {
	geometry pages.Geometry
	sparsity pages.Sparsity
	shares   []share
	// tokenValues counts a token's keys and values over all layers and KV heads.
	tokenValues int64
}

func newFootprint(lib *kernel.Library, layers []model.Attention, plan *kvplan.Plan) *footprint {
	f := &footprint{geometry: plan.Geometry, sparsity: plan.Sparsity}
	for i, layer := range layers {
		for _, head := range plan.Heads[i] {
			f.tokenValues += 2 * int64(layer.HeadDim)
			coldest := head.Coldest()
			exact, _ := pageBytes(lib, layer, coldest, f.geometry.PageTokens)
			name := kvplan.PairName(string(coldest.Keys.ExactCode()), string(coldest.Values.ExactCode()))
			f.add(form{tier: pages.ExactPool, window: layer.Window, format: name}, layer.HeadDim, exact, head.Selects)
			for tier, pair := range head.Tiers[:f.geometry.Tiers] {
				_, cold := pageBytes(lib, layer, pair, f.geometry.PageTokens)
				f.add(form{tier: tier, window: layer.Window, format: pair.String(), compressedSides: compressedSides(pair)}, layer.HeadDim, cold, head.Selects)
			}
		}
	}
	return f
}

func pageBytes(lib *kernel.Library, layer model.Attention, pair kvplan.Pair, tokens int) (exact, cold int) {
	if entry, err := attend.Find(lib, layer.HeadDim, layer.Heads/layer.KVHeads, pair, tokens); err == nil {
		return entry.Exact.Bytes, entry.Cold.Bytes
	}
	return 2 * layer.HeadDim * tokens * model.F16.Size(),
		pair.Keys.PackedBytes(layer.HeadDim, tokens) + pair.Values.PackedBytes(layer.HeadDim, tokens)
}

func compressedSides(pair kvplan.Pair) (sides int) {
	for _, format := range []*kernel.Format{pair.Keys, pair.Values} {
		if format.Compressed() {
			sides++
		}
	}
	return sides
}

func (f *footprint) add(of form, headDim, bytes int, selects bool) {
	if selects && of.tier == f.coldest() {
		of.summaryBytes = kernel.SummaryBytes(headDim)
	}
	of.pool = f.geometry.PoolOf(of.tier, of.window)
	i := slices.IndexFunc(f.shares, func(s share) bool { return s.form == of })
	if i < 0 {
		i, f.shares = len(f.shares), append(f.shares, share{form: of})
	}
	f.shares[i].heads++
	f.shares[i].values += 2 * int64(headDim)
	f.shares[i].bytes += int64(bytes + of.summaryBytes)
}

func (f *footprint) bytes(counts pages.Counts) (bytes int64) {
	for _, s := range f.shares {
		bytes += s.bytes * inPool(counts, s.pool)
	}
	return bytes
}

// bytesPerToken is that of a full page in a tier, or an exact one, over all layers.
func (f *footprint) bytesPerToken(tier int) float64 {
	var bytes int64
	for _, s := range f.shares {
		if s.tier == tier {
			bytes += s.bytes
		}
	}
	return float64(bytes) / float64(f.geometry.PageTokens)
}

// coldest is the last tier, or pages.ExactPool if there is none.
func (f *footprint) coldest() int { return f.geometry.Tiers - 1 }

func (f *footprint) bitsPerValue(bytesPerToken float64) float64 {
	return 8 * bytesPerToken / float64(f.tokenValues)
}
