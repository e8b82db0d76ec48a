package kvplan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/yamlfile"
	"github.com/kerf/kerf/runtime/kernel"
)

// Resolve applies the file to a model. The calibration may be nil.
func (f *File) Resolve(lib *kernel.Library, layers []model.Attention, c Calibration) (*Plan, error) {
	plan, err := f.layOut(lib, layers, c != nil)
	if err != nil {
		return nil, err
	}
	if c != nil {
		if err := plan.addMaps(layers, c, f.KeyMaps == nil || *f.KeyMaps); err != nil {
			return nil, err
		}
	}
	if plan.Sparsity.Evict.On() {
		if err := f.addOutlooks(plan, layers, c); err != nil {
			return nil, err
		}
	}
	return plan, nil
}

// Layout is Resolve without the maps: enough to tell sizes and kernels, not to run.
func (f *File) Layout(lib *kernel.Library, layers []model.Attention) (*Plan, error) {
	return f.layOut(lib, layers, true)
}

// choice is a format, and where the file names it.
type choice struct {
	*kernel.Format
	at yamlfile.Position
}

// The sides of a page, as indexes.
const (
	keySide = iota
	valueSide
)

var sideNames = [2]string{"keys", "values"}

// choices is one head's formats, by tier and then side.
type choices [][2]choice

type resolver struct {
	yamlfile.Problems
	file   *File
	lib    *kernel.Library
	layers []model.Attention
	// heads is by layer, then by KV head.
	heads [][]choices
}

func (f *File) layOut(lib *kernel.Library, layers []model.Attention, calibrated bool) (*Plan, error) {
	r := &resolver{file: f, lib: lib, layers: layers}
	if f.check(&r.Problems); r.Err() != nil {
		return nil, r.Err()
	}
	r.fill()
	for i := range f.Overrides {
		r.override(&f.Overrides[i])
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	plan := &Plan{Heads: r.pairs()}
	plan.Geometry = f.geometry(cmp.Or(f.PageTokens, plan.defaultPageTokens(lib, layers)))
	for layer, heads := range r.heads {
		for _, head := range heads {
			r.checkHead(head, layers[layer].HeadDim, plan.Geometry.PageTokens, calibrated)
		}
	}
	if err := r.Err(); err != nil {
		return nil, err
	}
	plan.simplify()
	if r.sparsity(plan); r.Err() != nil {
		return nil, r.Err()
	}
	return plan.WithWindows(layers), nil
}

// choose looks up the formats that a mapping names. A side that it leaves out has none.
func (r *resolver) choose(keys, values string, at places) (pair [2]choice) {
	for side, name := range [2]string{keys, values} {
		if name == "" {
			continue
		}
		pair[side] = choice{r.lib.Format(name), at.of(sideNames[side])}
		checkFormat(&r.Problems, r.lib, name, pair[side].at)
	}
	return pair
}

func overlay(base, top [2]choice) [2]choice {
	for side, c := range top {
		if c.Format != nil {
			base[side] = c
		}
	}
	return base
}

// fill gives every head the formats of the tiers.
func (r *resolver) fill() {
	f := r.file
	base := r.choose(cmp.Or(f.Keys, ExactFormat), cmp.Or(f.Values, ExactFormat), f.at)
	tiers := slices.Repeat(choices{base}, max(1, len(f.Tiers)))
	for i, t := range f.Tiers {
		tiers[i] = overlay(base, r.choose(t.Keys, t.Values, t.at))
	}
	r.heads = make([][]choices, len(r.layers))
	for i, layer := range r.layers {
		for range layer.KVHeads {
			r.heads[i] = append(r.heads[i], slices.Clone(tiers))
		}
	}
}

const beyondRemedy = "use 0 to %d, or a plan made for this model"

func (r *resolver) checkLayers(layers Ranges, at yamlfile.Position) {
	if layer, ok := layers.beyond(len(r.layers)); ok {
		r.Add(at, fmt.Sprintf("the model has no layer %d with a KV cache", layer), fmt.Sprintf(beyondRemedy, len(r.layers)-1))
	}
}

func (r *resolver) override(o *Override) {
	pair := r.choose(o.Keys, o.Values, o.at)
	r.checkLayers(o.Layers, o.at.of("layers"))
	for layer, heads := range r.heads {
		if !o.Layers.selects(layer) {
			continue
		}
		if head, ok := o.Heads.beyond(len(heads)); ok {
			r.Add(o.at.of("heads"), fmt.Sprintf("layer %d has no KV head %d", layer, head), fmt.Sprintf(beyondRemedy, len(heads)-1))
			return
		}
		for head, tiers := range heads {
			for tier := range tiers {
				if o.Heads.selects(head) && (o.Tier == "" || o.Tier == r.file.Tiers[tier].Name) {
					tiers[tier] = overlay(tiers[tier], pair)
				}
			}
		}
	}
}

func (r *resolver) pairs() [][]Head {
	all := make([][]Head, len(r.heads))
	for layer, heads := range r.heads {
		all[layer] = make([]Head, len(heads))
		for i, tiers := range heads {
			for _, pair := range tiers {
				all[layer][i].Tiers = append(all[layer][i].Tiers, Pair{pair[keySide].Format, pair[valueSide].Format})
			}
		}
	}
	return all
}

// checkHead enforces what Head promises.
func (r *resolver) checkHead(tiers choices, headDim, pageTokens int, calibrated bool) {
	last := len(tiers) - 1
	for tier, pair := range tiers {
		for side, c := range pair {
			coldest := tiers[last][side]
			switch err := c.Fits(side == keySide, headDim, pageTokens); {
			case err != nil:
				r.Add(c.at, err.Error(), misfitRemedy(c.Format, side == keySide, headDim))
			case c.Calibrated() && tier < last:
				r.Add(c.at, fmt.Sprintf("format %s is calibrated, which only the last tier's can be", c.Name),
					"give the earlier tiers other keys; an override needs `tier` to leave them alone")
			case c.Calibrated() && !calibrated:
				r.Add(c.at, fmt.Sprintf("format %s needs calibration", c.Name), calibrateRemedy)
			case c.ExactCode() != coldest.ExactCode():
				r.mixedCodes(c, coldest)
			case tier > 0 && grows(tiers[tier-1][side], c, side == keySide, headDim, pageTokens):
				r.Add(c.at, fmt.Sprintf("%s take more bytes in tier %d (%s) than in tier %d (%s), whose errors they keep",
					sideNames[side], tier+1, c.Name, tier, tiers[tier-1][side].Name),
					"list the youngest tier first, give each `keys` and `values`, and override all tiers to refine a layer")
			}
		}
	}
}

// grows reports whether re-encoding makes a page larger. That can only be a slip, and
// eval would count lossy pages in a float tier as exact.
func grows(from, to choice, keys bool, headDim, pageTokens int) bool {
	return from.Fits(keys, headDim, pageTokens) == nil && !from.Calibrated() &&
		to.PackedBytes(headDim, pageTokens) > from.PackedBytes(headDim, pageTokens)
}

const calibrateRemedy = "run `kerf calibrate`, and give its moments with --calibration or a plan's `calibration`"

func misfitRemedy(f *kernel.Format, keys bool, headDim int) string {
	switch {
	case f.Fits(keys, headDim, maxPageTokens) == nil:
		return "raise --page-tokens or a plan's `page_tokens`"
	case !keys && f.Fits(true, headDim, maxPageTokens) == nil:
		return "give the values another format, as in --kv " + f.Name + "/vq4"
	}
	return "choose another format"
}

// mixedCodes blames the format that is not f16 in exact pages, as most are.
func (r *resolver) mixedCodes(odd, other choice) {
	if odd.ExactCode() == kernel.F16 {
		odd, other = other, odd
	}
	r.Add(odd.at, fmt.Sprintf("formats %s and %s cannot be tiers of one head, as their exact pages are %s and %s",
		odd.Name, other.Name, odd.ExactCode(), other.ExactCode()), "use f16 here")
}
