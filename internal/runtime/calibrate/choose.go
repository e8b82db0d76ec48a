package calibrate

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// Budget is the pairs of formats that each layer may take, and the bytes for them all.
type Budget struct {
	// layers holds at least one candidate for each layer.
	layers     [][]candidate
	pageTokens int
	bits       float64
	// Layers with a window hold fewer pages as a sequence grows. So that the bits
	// hold at every length, the layers of each window keep to them on their own.
	byWindow map[int]*layerGroup
}

type layerGroup struct {
	layers []int
	// values and least, in bytes, are those of one page in each of its layers and KV heads.
	values, least int
}

func (g *layerGroup) bytes(bits float64) int { return int(bits * float64(g.values) / 8) }

type candidate struct {
	kvplan.Pair
	bytes int
}

// Budget allows so many bits per value in compressed pages, scales and padding included.
// Unless anyKernels is set, it takes only pairs that the library has GPU kernels for.
// For a plan that evicts, it takes only those whose tokens can change pages.
func (c *Calibrator) Budget(bits float64, anyKernels, evicts bool) (*Budget, error) {
	if !(bits > 0 && bits <= 16) {
		return nil, fmt.Errorf("--bits is %g; it must be above 0 and at most 16", bits)
	}
	b := &Budget{pageTokens: c.Geometry.PageTokens, bits: bits, byWindow: map[int]*layerGroup{}}
	for i, layer := range c.Layers {
		candidates := slices.DeleteFunc(c.candidates(layer, anyKernels), func(c candidate) bool {
			return evicts && layer.Window == 0 && c.SharedByPage() != nil
		})
		if !slices.ContainsFunc(candidates, func(c candidate) bool { return c.Compressed() }) {
			return nil, c.noCandidates(layer)
		}
		g := cmp.Or(b.byWindow[layer.Window], &layerGroup{})
		b.layers, b.byWindow[layer.Window], g.layers = append(b.layers, candidates), g, append(g.layers, i)
		g.values += 2 * layer.KVHeads * layer.HeadDim * b.pageTokens
		g.least += slices.MinFunc(candidates, func(a, b candidate) int { return a.bytes - b.bytes }).bytes
	}
	fits, least := true, 0.0
	for _, g := range b.byWindow {
		fits, least = fits && g.least <= g.bytes(bits), max(least, bitsPerValue(g.least, g.values))
	}
	if !fits {
		return nil, fmt.Errorf("no plan fits in %g bits per value; the least with these formats and kernels is --bits %g, scales included",
			bits, math.Ceil(1000*least)/1000)
	}
	return b, nil
}

func (c *Calibrator) noCandidates(layer model.Attention) error {
	if slices.ContainsFunc(c.formats(false, layer.HeadDim), (*kernel.Format).Compressed) {
		return fmt.Errorf("no GPU kernels at hand compress head dim %d in pages of %d tokens; give --kernels, or --any-kernels and build the plan's afterwards",
			layer.HeadDim, c.Geometry.PageTokens)
	}
	return fmt.Errorf("no format can compress head dim %d", layer.HeadDim)
}

func bitsPerValue(bytes, values int) float64 { return 8 * float64(bytes) / float64(values) }

func (c *Calibrator) candidates(layer model.Attention, anyKernels bool) []candidate {
	var all []candidate
	d, tokens := layer.HeadDim, c.Geometry.PageTokens
	for _, keys := range c.formats(true, d) {
		for _, values := range c.formats(false, d) {
			pair := kvplan.Pair{Keys: keys, Values: values}
			if entry, err := attend.Find(c.Library, d, layer.Heads/layer.KVHeads, pair, tokens); err == nil {
				all = append(all, candidate{pair, layer.KVHeads * entry.Cold.Bytes})
			} else if anyKernels {
				all = append(all, candidate{pair, layer.KVHeads * (keys.PackedBytes(d, tokens) + values.PackedBytes(d, tokens))})
			}
		}
	}
	return all
}

// Choice is a plan with its size and its predicted KL.
type Choice struct {
	Plan     *kvplan.File
	Bits, KL float64
}

// Choose returns the plan with the least predicted KL, taking the layers' to add up.
// Formats that the measurement does not know are left out.
func (b *Budget) Choose(m *Measurement) (*Choice, error) {
	offers, pairs := make([][]offer, len(b.layers)), make([][]kvplan.Pair, len(b.layers))
	for layer, candidates := range b.layers {
		for _, c := range candidates {
			keys, knownKeys := m.Layers[layer].Keys[c.Keys.Name]
			values, knownValues := m.Layers[layer].Values[c.Values.Name]
			if knownKeys && knownValues {
				offers[layer], pairs[layer] = append(offers[layer], offer{c.bytes, keys + values}), append(pairs[layer], c.Pair)
			}
		}
	}
	choices, values := b.allocate(offers)
	if choices == nil {
		return nil, fmt.Errorf("no plan of the formats that were measured fits the budget; %s", remeasure)
	}
	var total offer
	layers := map[kvplan.Pair][]int{}
	for layer, choice := range choices {
		total.bytes += offers[layer][choice].bytes
		total.kl += offers[layer][choice].kl
		layers[pairs[layer][choice]] = append(layers[pairs[layer][choice]], layer)
	}
	c := &Choice{Plan: planFile(layers, b.pageTokens), Bits: bitsPerValue(total.bytes, values), KL: total.kl}
	c.Plan.Comment = fmt.Sprintf("From kerf calibrate: %.3f bits per value, predicted KL %.2g.", c.Bits, c.KL)
	return c, nil
}

// allocate returns each layer's offer and the values in a page of them all, or nil.
func (b *Budget) allocate(offers [][]offer) (choices []int, values int) {
	choices = make([]int, len(offers))
	for _, g := range b.byWindow {
		var own [][]offer
		for _, layer := range g.layers {
			own = append(own, offers[layer])
		}
		picked := allocate(own, g.bytes(b.bits))
		if picked == nil {
			return nil, 0
		}
		for i, layer := range g.layers {
			choices[layer] = picked[i]
		}
		values += g.values
	}
	return choices, values
}

// planFile makes the commonest pair the default, and the others overrides.
func planFile(layers map[kvplan.Pair][]int, pageTokens int) *kvplan.File {
	pairs := slices.SortedFunc(maps.Keys(layers), func(a, b kvplan.Pair) int {
		return cmp.Or(len(layers[b])-len(layers[a]), layers[a][0]-layers[b][0])
	})
	file := &kvplan.File{Keys: pairs[0].Keys.Name, Values: pairs[0].Values.Name, PageTokens: pageTokens}
	for _, pair := range pairs[1:] {
		file.Overrides = append(file.Overrides, kvplan.Override{Layers: kvplan.Only(layers[pair]...), Keys: pair.Keys.Name, Values: pair.Values.Name})
	}
	return file
}
