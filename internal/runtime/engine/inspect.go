package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/experts"
	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/quant"
	"github.com/kerf/kerf/runtime/kernel"
)

// Report is a model's shape and memory, from its config alone.
type Report struct {
	Architecture  string `json:"architecture"`
	Layers        int    `json:"layers"`
	KVLayers      int    `json:"kv_layers"`
	SlidingLayers int    `json:"sliding_layers"`
	SlidingWindow int    `json:"sliding_window"`
	Hidden        int    `json:"hidden_size"`
	Context       int    `json:"context"`
	// Heads is the first layer's, and Attention has every kind of layer with a cache.
	Heads
	Attention []LayerKind `json:"attention"`

	// CannotRun says why Kerf only describes the model. The next five are then zero.
	CannotRun    string `json:"cannot_run,omitempty"`
	Intermediate int    `json:"intermediate_size,omitempty"`
	Vocab        int    `json:"vocab_size,omitempty"`
	Parameters   int64  `json:"parameters,omitempty"`
	// WeightBytes covers all weights, and WeightBits is for each in the layers' matrices.
	WeightBytes int64   `json:"weight_bytes,omitempty"`
	WeightBits  float64 `json:"weight_bits,omitempty"`
	Weights     string  `json:"weights"`
	// Experts is nil for a model without any.
	Experts *ExpertsReport `json:"experts,omitempty"`
	// Trains is nil for a model without any.
	Trains *TrainsReport `json:"trains,omitempty"`

	// Keys and Values are "mixed" if the last tier has several formats for them.
	Keys         string `json:"keys"`
	Values       string `json:"values"`
	PageTokens   int    `json:"page_tokens"`
	SinkTokens   int    `json:"sink_tokens"`
	RecentTokens int    `json:"recent_tokens"`
	// Tiers is empty for the exact cache.
	Tiers []TierReport `json:"tiers"`
	// KVBytesPerToken covers all layers. In a compressed cache it is that of the last tier.
	KVBytesPerToken float64 `json:"kv_bytes_per_token"`
	// KVBytes is all pages of one sequence that fills the context. Layers with a window hold
	// SlidingKVBytes of it, and KVBytesUnfreed is what it would be if they freed no page.
	KVBytes        int64 `json:"kv_bytes"`
	SlidingKVBytes int64 `json:"sliding_kv_bytes"`
	KVBytesUnfreed int64 `json:"kv_bytes_unfreed"`
	// KVGrowthPerToken is the part of KVBytesPerToken in layers without a window.
	KVGrowthPerToken float64 `json:"kv_growth_per_token"`
	// Select is nil unless the plan selects pages, and Evict unless it evicts tokens.
	Select *SelectReport `json:"select,omitempty"`
	Evict  *EvictReport  `json:"evict,omitempty"`
	// GPUKernels says whether the library can run this cache on a GPU.
	GPUKernels bool `json:"gpu_kernels"`
	// CPUOnly says why no kernels could run the model.
	CPUOnly string `json:"cpu_only,omitempty"`
}

// SelectReport is the bound on what a generated token reads.
type SelectReport struct {
	Tokens   int     `json:"tokens,omitempty"`
	Fraction float64 `json:"fraction,omitempty"`
	By       string  `json:"by"`
	// Layers counts those that select, and SummaryBytesPerToken is their summaries' part of KVBytesPerToken.
	Layers               int     `json:"layers"`
	SummaryBytesPerToken float64 `json:"summary_bytes_per_token"`
}

// EvictReport is the bound on a sequence's cache, once its prompt is read.
type EvictReport struct {
	Tokens int    `json:"tokens"`
	Every  int    `json:"every"`
	By     string `json:"by"`
	// KVBytes is the most that a sequence holds, unless its prompt alone takes more.
	KVBytes int64 `json:"kv_bytes"`
}

// ExpertsReport describes the layers that route.
type ExpertsReport struct {
	Layers       int `json:"layers"`
	Count        int `json:"count"`
	Chosen       int `json:"chosen"`
	Intermediate int `json:"intermediate_size"`
	// ActiveParameters is the model's, less the experts that a token does not pick.
	ActiveParameters int64 `json:"active_parameters"`
}

// TrainsReport counts a model's tensor trains.
type TrainsReport struct {
	Correcting int   `json:"correcting"`
	Replacing  int   `json:"replacing"`
	Ranks      []int `json:"ranks"`
	// Parameters is at the top rank.
	Parameters int64 `json:"parameters"`
}

// Heads is the shape of a layer's attention.
type Heads struct {
	QueryHeads int `json:"query_heads"`
	KVHeads    int `json:"kv_heads"`
	HeadDim    int `json:"head_dim"`
}

// LayerKind counts the layers of one shape and window.
type LayerKind struct {
	Layers int `json:"layers"`
	Heads
	Window int `json:"window"`
}

// TierReport is one cold tier.
type TierReport struct {
	// Tokens is zero for the last tier, which holds all older ones.
	Tokens int `json:"tokens"`
	// Formats counts the KV heads of all layers by their format, or KEYS/VALUES.
	Formats         map[string]int64 `json:"formats"`
	KVBytesPerToken float64          `json:"kv_bytes_per_token"`
	Bits            float64          `json:"bits"`
}

// Inspect describes a model with the options' cache, whether or not Kerf can run it.
func Inspect(ctx context.Context, options Options) (*Report, error) {
	lib, file, err := options.prepare()
	if err != nil {
		return nil, err
	}
	if _, err := weightFormat(lib, options.Weights); err != nil {
		return nil, err
	}
	dir, err := hub.Resolve(ctx, options.Model, hub.Config, options.Progress)
	if err != nil {
		return nil, err
	}
	description, err := model.Describe(dir)
	if err != nil {
		return nil, err
	}
	plan, err := file.Layout(lib, description.KV)
	if err != nil {
		return nil, err
	}
	if _, err := file.Moments(description.KV); err != nil {
		return nil, err
	}
	r := newReport(description)
	r.Weights = cmp.Or(options.Weights, DefaultWeights)
	r.addCache(plan, newFootprint(lib, description.KV, plan))
	r.GPUKernels = attend.Missing(lib, description.KV, plan) == nil
	config, err := model.ReadConfig(dir)
	if err != nil {
		r.CannotRun = err.Error()
		return r, nil
	}
	format, err := formatFor(config.Shape, lib, options.Weights)
	if err != nil {
		return nil, err
	}
	r.addWeights(config.Shape, format)
	if err := experts.CheckSizes(lib, config.Shape.Routing); err != nil {
		r.GPUKernels, r.CPUOnly = false, err.Error()
	}
	return r, nil
}

func (r *Report) addWeights(shape *model.Shape, format *kernel.Format) {
	r.Intermediate, r.Vocab, r.Parameters = shape.Intermediate, shape.Vocab, shape.Parameters()
	weights := quant.SizeOf(shape, format)
	r.Weights, r.WeightBytes, r.WeightBits = weightsName(shape, format), weights.Bytes, weights.Bits
	if routing := shape.Routing; shape.RoutedLayers() > 0 {
		r.Experts = &ExpertsReport{shape.RoutedLayers(), routing.Count, routing.Chosen, routing.Intermediate, shape.ActiveParameters()}
	}
	if shape.Trains == nil {
		return
	}
	r.Trains = &TrainsReport{Ranks: shape.Ranks, Parameters: shape.TrainParameters(shape.TopRank())}
	for _, train := range shape.AllTrains() {
		if train.Replaces {
			r.Trains.Replacing++
		} else {
			r.Trains.Correcting++
		}
	}
}

func newReport(d *model.Description) *Report {
	r := &Report{
		Architecture: d.Architecture, Layers: d.Layers, KVLayers: len(d.KV), SlidingLayers: d.SlidingLayers,
		Hidden: d.Hidden, Context: d.Context,
	}
	for _, layer := range d.KV {
		heads := Heads{layer.Heads, layer.KVHeads, layer.HeadDim}
		i := slices.IndexFunc(r.Attention, func(k LayerKind) bool { return k.Heads == heads && k.Window == layer.Window })
		if i < 0 {
			i, r.Attention = len(r.Attention), append(r.Attention, LayerKind{Heads: heads, Window: layer.Window})
		}
		r.Attention[i].Layers++
		r.SlidingWindow = max(r.SlidingWindow, layer.Window)
	}
	r.Heads = r.Attention[0].Heads
	return r
}

func (r *Report) addCache(plan *kvplan.Plan, f *footprint) {
	g := plan.Geometry
	r.PageTokens, r.SinkTokens, r.RecentTokens = g.PageTokens, g.SinkPages*g.PageTokens, g.RecentPages*g.PageTokens
	r.KVBytesPerToken, r.KVBytes = f.bytesPerToken(f.coldest()), f.bytes(g.Held(r.Context))
	r.addWindows(f)
	if plan.Sparsity.Select.On() {
		r.addSelection(plan, f)
	}
	if e := plan.Sparsity.Evict; e.On() {
		r.Evict = &EvictReport{e.Tokens, e.Every, kvplan.EvictRules[e.Rule], f.bytes(g.Needs(e.Peak(0, r.Context)))}
	}
	for _, head := range slices.Concat(plan.Heads...) {
		r.Keys, r.Values = orMixed(r.Keys, head.Coldest().Keys.Name), orMixed(r.Values, head.Coldest().Values.Name)
	}
	r.Tiers = make([]TierReport, g.Tiers)
	for tier := range r.Tiers {
		bytes := f.bytesPerToken(tier)
		r.Tiers[tier] = TierReport{Formats: map[string]int64{}, KVBytesPerToken: bytes, Bits: f.bitsPerValue(bytes)}
		if tier != f.coldest() {
			r.Tiers[tier].Tokens = g.TierPages[tier] * g.PageTokens
		}
	}
	for _, s := range f.shares {
		if s.tier != pages.ExactPool {
			r.Tiers[s.tier].Formats[s.format] += s.heads
		}
	}
}

func (r *Report) addSelection(plan *kvplan.Plan, f *footprint) {
	asked := plan.Sparsity.Select
	r.Select = &SelectReport{Tokens: asked.Tokens, Fraction: asked.Fraction, By: kvplan.SelectRules[asked.Rule]}
	for _, heads := range plan.Heads {
		if heads[0].Selects {
			r.Select.Layers++
		}
	}
	for _, s := range f.shares {
		r.Select.SummaryBytesPerToken += float64(s.heads) * float64(s.summaryBytes) / float64(f.geometry.PageTokens)
	}
}

func (r *Report) addWindows(f *footprint) {
	g := f.geometry
	r.SlidingKVBytes = f.bytes(pages.Counts{Sliding: g.Held(r.Context).Sliding})
	var page pages.Counts
	*page.Of(f.coldest()) = 1
	r.KVGrowthPerToken = float64(f.bytes(page)) / float64(g.PageTokens)
	unfreed := g.WithWindows(nil).Held(r.Context)
	for _, s := range f.shares {
		r.KVBytesUnfreed += s.bytes * inPool(unfreed, s.tier)
	}
}

func orMixed(seen, name string) string {
	if seen == "" || seen == name {
		return name
	}
	return "mixed"
}
