// Package calibrate measures a model on some text, and fits a plan to a budget.
package calibrate

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/eval"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	// momentWindows is the most windows that moments are taken over.
	momentWindows = 8
	// probeBits is coarse enough for one layer to move the output, and fine enough
	// for KL to be about proportional to the squared error.
	probeBits = 3
)

// Measurement is all that choosing a plan needs to know of a model.
type Measurement struct {
	Moments kvplan.Calibration
	Layers  []Sensitivity
}

// Sensitivity has, by format, the KL that is predicted if only this layer's keys, or
// only its values, take that format.
type Sensitivity struct {
	Keys   map[string]float64 `json:"keys"`
	Values map[string]float64 `json:"values"`
}

// Calibrator is a model with the exact cache, on the CPU.
type Calibrator struct {
	*engine.Model
	Layers []model.Attention
	// Geometry is that of the plans.
	Geometry pages.Geometry
	// observer is nil but while moments are gathered.
	observer *observer
}

// Open reads the model's config. Unless the options set the page tokens, they are
// those of the library's first kernels for the model.
func Open(ctx context.Context, options engine.Options) (*Calibrator, error) {
	if options.Device == engine.CUDA {
		return nil, errors.New("calibration runs on the CPU, as it tries formats that have no GPU kernels; remove --device cuda")
	}
	c := &Calibrator{}
	options.Device, options.KV = engine.CPU, engine.DefaultKV
	options.Observe = func(layer int, qkv []float32) {
		if c.observer != nil {
			c.observer.observe(layer, qkv)
		}
	}
	var err error
	if c.Model, err = engine.Open(ctx, options); err != nil {
		return nil, err
	}
	c.Layers = c.Config.Shape.Attention()
	pageTokens := options.PageTokens
	serves := func(a kernel.Attention) bool { return a.HeadDim == c.Layers[0].HeadDim }
	if i := slices.IndexFunc(c.Library.Attention, serves); i >= 0 {
		pageTokens = cmp.Or(pageTokens, c.Library.Attention[i].PageTokens)
	}
	c.Geometry = pages.DefaultGeometry(cmp.Or(pageTokens, kernel.TileTokens), true)
	return c, nil
}

// Measure takes moments from a few of the windows, and sensitivities from probeWindows
// of them. Each stage asks for a Progress by its name.
//
// A layer's keys, and then its values, are put in one coarse format with all else exact.
// The KL of any other format is that KL times the ratio of their squared errors.
func (c *Calibrator) Measure(ctx context.Context, windows [][]int32, probeWindows int, stage func(string) eval.Progress) (*Measurement, error) {
	seen, err := c.gather(ctx, windows, stage)
	if err != nil {
		return nil, err
	}
	m := &Measurement{Moments: seen.calibration()}
	progress := stage("Errors of the formats")
	for layer := range c.Layers {
		errs, err := c.formatErrors(ctx, &seen.layers[layer], m.Moments[layer])
		if err != nil {
			return nil, err
		}
		m.Layers = append(m.Layers, errs)
		progress(layer+1, len(c.Layers))
	}
	return m, c.probe(ctx, m, spread(windows, probeWindows), stage("Sensitivity of the layers"))
}

// Moments is the quick part of Measure, and all that key maps and eviction need.
func (c *Calibrator) Moments(ctx context.Context, windows [][]int32, stage func(string) eval.Progress) (kvplan.Calibration, error) {
	seen, err := c.gather(ctx, windows, stage)
	if err != nil {
		return nil, err
	}
	return seen.calibration(), nil
}

// spread picks at most n windows evenly, and so not just a book's title pages.
func spread(windows [][]int32, n int) [][]int32 {
	picked := make([][]int32, min(n, len(windows)))
	for i := range picked {
		picked[i] = windows[(2*i+1)*len(windows)/(2*len(picked))]
	}
	return picked
}

func (c *Calibrator) gather(ctx context.Context, all [][]int32, stage func(string) eval.Progress) (*observer, error) {
	if err := eval.CheckContext(c.Geometry, len(all[0])); err != nil {
		return nil, err
	}
	windows, progress := spread(all, momentWindows), stage("Key statistics")
	running, err := c.Start(ctx, eval.Requests(windows))
	if err != nil {
		return nil, err
	}
	defer running.Close()

	length, sink := len(windows[0])-1, c.Geometry.SinkPages*c.Geometry.PageTokens
	c.observer = newObserver(c.Layers, sink, c.Context(), len(windows)*(length-sink))
	defer func() { c.observer = nil }()
	for i, window := range windows {
		c.observer.startWindow()
		_, err := running.Score(ctx, window[:length], func(position int, _ []float32) error {
			progress(i*length+position+1, len(windows)*length)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return c.observer, nil
}

// formatErrors returns each format's squared error in one layer, summed over its heads.
func (c *Calibrator) formatErrors(ctx context.Context, l *layerObserver, moments []kvplan.Moments) (Sensitivity, error) {
	errs, pageTokens := Sensitivity{map[string]float64{}, map[string]float64{}}, c.Geometry.PageTokens
	for i, head := range l.heads {
		for _, f := range c.formats(true, l.HeadDim) {
			e, err := scoreError(head.sample.keys, &moments[i], f, l.Attention, pageTokens)
			if err := cmp.Or(ctx.Err(), err); err != nil {
				return errs, err
			}
			errs.Keys[f.Name] += e
		}
		for _, f := range c.formats(false, l.HeadDim) {
			errs.Values[f.Name] += valueError(head.sample.values, f, l.HeadDim, pageTokens)
		}
	}
	return errs, nil
}

// formats returns those of the library that can hold keys, or values, of a head dim.
func (c *Calibrator) formats(keys bool, headDim int) []*kernel.Format {
	var fitting []*kernel.Format
	for _, named := range c.Library.Formats {
		if f := c.Library.Format(named.Name); f.Fits(keys, headDim, c.Geometry.PageTokens) == nil && !slices.Contains(fitting, f) {
			fitting = append(fitting, f)
		}
	}
	return fitting
}

// probe turns the squared errors in m into KL.
func (c *Calibrator) probe(ctx context.Context, m *Measurement, windows [][]int32, progress eval.Progress) error {
	var probes []*engine.Model
	coarse := make([]string, len(c.Layers))
	for layer, errs := range m.Layers {
		coarse[layer] = slices.MinFunc(c.formats(false, c.Layers[layer].HeadDim), func(a, b *kernel.Format) int {
			return cmp.Or(cmp.Compare(math.Abs(a.Bits-probeBits), math.Abs(b.Bits-probeBits)), cmp.Compare(errs.Values[a.Name], errs.Values[b.Name]))
		}).Name
		for _, side := range []kvplan.Override{{Keys: coarse[layer]}, {Values: coarse[layer]}} {
			side.Layers = kvplan.Only(layer)
			file := kvplan.File{PageTokens: c.Geometry.PageTokens, Overrides: []kvplan.Override{side}}
			plan, err := file.Resolve(c.Library, c.Layers, m.Moments)
			if err != nil {
				return err
			}
			probes = append(probes, c.With(plan))
		}
	}
	results, err := eval.Compare(ctx, c.Model, probes, windows, progress)
	if err != nil {
		return err
	}
	for layer, errs := range m.Layers {
		rescale(errs.Keys, coarse[layer], results[2*layer].KL)
		rescale(errs.Values, coarse[layer], results[2*layer+1].KL)
	}
	return nil
}

// leastKL is about what float32 logits resolve. A layer below it still prefers less error.
const leastKL = 1e-8

func rescale(errs map[string]float64, probe string, kl float64) {
	// Vectors that the probe stores exactly, such as zeros, say nothing of the ratio.
	scale := leastKL
	if probed := errs[probe]; probed > 0 {
		scale = max(kl, leastKL) / probed
	}
	for name := range errs {
		errs[name] *= scale
	}
}
