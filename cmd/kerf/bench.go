package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/bench"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

type benchCommand struct {
	Attention benchAttention `cmd:"" help:"Time one layer's decode attention on the GPU, as the runtime launches it."`
	Matmul    benchMatmul    `cmd:"" help:"Time one layer's four matmuls on the GPU, with all that is fused into them."`
	Prefill   benchPrefill   `cmd:"" help:"Time one layer's attention over whole prompts on the GPU, as the runtime launches it."`
	Step      benchStep      `cmd:"" help:"Time whole decode steps, and the prefill before them."`
	Capacity  benchCapacity  `cmd:"" help:"Count the tokens that the cache holds, in sequences of --max-model-len."`
}

// benchFlags are shared by the benchmarks.
type benchFlags struct {
	Model string `arg:"" optional:"" help:"A folder, or a Hugging Face name (default: --shape, with seeded weights)."`
	Shape string `placeholder:"NAME" help:"Dimensions that need no files: llama-3.1-8b (the default) or qwen3-0.6b."`
	JSON  bool   `name:"json" help:"Print the figures as a JSON object."`
}

const defaultShape = "llama-3.1-8b"

// benchShapes is by --shape.
var benchShapes = map[string]struct {
	title string
	shape func() *model.Shape
}{
	defaultShape: {"Llama-3.1-8B shape", model.Llama8B},
	"qwen3-0.6b": {"Qwen3-0.6B shape", model.Qwen3Small},
}

func (f *benchFlags) shape() string { return cmp.Or(strings.ToLower(f.Shape), defaultShape) }

func (f *benchFlags) open(ctx context.Context, options engine.Options) (*engine.Model, error) {
	builtIn, known := benchShapes[f.shape()]
	switch {
	case f.Model != "" && f.Shape != "":
		return nil, errors.New("give a MODEL or --shape, not both")
	case !known:
		return nil, fmt.Errorf("--shape is %q; it must be %s", f.Shape, strings.Join(slices.Sorted(maps.Keys(benchShapes)), " or "))
	case f.Model == "":
		options.Config, options.RandomWeights = &model.Config{Shape: builtIn.shape()}, true
	}
	options.Model = cmp.Or(f.Model, "MODEL")
	return engine.Open(ctx, options)
}

// benchCase is a flag's spelling of a case.
type benchCase struct{ bench.Case }

func (b *benchCase) UnmarshalText(text []byte) (err error) {
	b.Case, err = bench.ParseCase(string(text))
	return err
}

// benchMix is a flag's spelling of a batch that may be ragged.
type benchMix struct{ bench.Mix }

func (b *benchMix) UnmarshalText(text []byte) (err error) {
	b.Mix, err = bench.ParseMix(string(text))
	return err
}

// benchReport is what --json prints.
type benchReport[Result fmt.Stringer] struct {
	Device  string   `json:"device"`
	Driver  string   `json:"driver,omitempty"`
	Go      string   `json:"go"`
	Model   string   `json:"model"`
	Results []Result `json:"results"`
}

func (r benchReport[Result]) print(c *console, f benchFlags) error {
	r.Go, r.Model = runtime.Version(), cmp.Or(f.Model, benchShapes[f.shape()].title)
	if f.JSON {
		return c.printJSON(r)
	}
	lines := []string{r.Model + " on " + r.Device}
	for _, result := range r.Results {
		lines = append(lines, result.String())
	}
	return c.print(strings.Join(lines, "\n") + "\n")
}

type benchAttention struct {
	benchFlags
	KV         string     `name:"kv" default:"f16" placeholder:"KV" help:"Cache format, or KEYS/VALUES (default: f16). Keys that need calibration are timed with an identity key map."`
	Kernels    []string   `sep:"none" placeholder:"DIR" help:"A folder from kerfc build, searched before the built-in kernels. May be repeated."`
	HeadDim    int        `placeholder:"N" help:"Channels in a head (default: the model's)."`
	Heads      int        `placeholder:"N" help:"Query heads, a multiple of the KV heads (default: the model's)."`
	PageTokens int        `placeholder:"N" help:"Tokens in a page (default: the kernels')."`
	Cases      []benchMix `default:"8x32k,32x8k,128x4k" help:"Sequences x tokens, separated by commas. A ragged batch is a sum: 1x128k+63x1k."`
	Pool       byteSize   `default:"20GiB" placeholder:"SIZE" help:"Most memory for the cache; layers are left out to fit (default: 20GiB)."`
	Repeats    int        `default:"9" help:"Measurements to take the median of."`
}

func (b *benchAttention) Run(ctx context.Context, c *console) (err error) {
	if err := checkCount("--repeats", b.Repeats, len(b.Cases)); err != nil {
		return err
	}
	m, err := b.open(ctx, engine.Options{Kernels: b.Kernels, Progress: c.log})
	if err != nil {
		return err
	}
	const mostHeads = 1024
	shape := *m.Config.Shape
	if b.Heads < 0 || b.Heads > mostHeads || b.Heads%shape.KVHeads != 0 {
		return fmt.Errorf("--heads is %d; it must be a multiple of the %d KV heads, up to %d", b.Heads, shape.KVHeads, mostHeads)
	}
	shape.Heads = cmp.Or(b.Heads, shape.Heads)
	entry, err := b.entry(m.Library, &shape)
	if err != nil {
		return err
	}
	device, err := cuda.Open(0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, device.Close()) }()
	attention := bench.Attention{
		Device: device, Library: m.Library, Entry: entry, Shape: shape, PoolBytes: int64(b.Pool), Repeats: b.Repeats,
	}
	var cases []bench.Mix
	for _, size := range b.Cases {
		cases = append(cases, size.Mix)
	}
	report := benchReport[bench.AttentionResult]{Device: device.Info().Name, Driver: device.DriverVersion().String()}
	if report.Results, err = attention.Run(ctx, cases); err != nil {
		return err
	}
	return report.print(c, b.benchFlags)
}

// entry finds the kernels to time, or says how to make them.
func (b *benchAttention) entry(lib *kernel.Library, shape *model.Shape) (*kernel.Attention, error) {
	if b.HeadDim < 0 || b.HeadDim > kernel.MaxHeadDim || b.HeadDim%kernel.BlockChannels != 0 {
		return nil, fmt.Errorf("--head-dim is %d; it must be a multiple of %d up to %d", b.HeadDim, kernel.BlockChannels, kernel.MaxHeadDim)
	}
	file, err := kvplan.Flags{KV: b.KV, PageTokens: b.PageTokens}.File(lib)
	if err != nil {
		return nil, err
	}
	if b.KV != file.Keys && b.KV != file.Keys+"/"+file.Values {
		return nil, errors.New("--kv is a plan, and this times one layer; give a format, or time the plan with `kerf bench step`")
	}
	pair := kvplan.Pair{Keys: lib.Format(file.Keys), Values: lib.Format(file.Values)}
	headDim, group := cmp.Or(b.HeadDim, shape.HeadDim), shape.Heads/shape.KVHeads
	entry, err := attend.Find(lib, headDim, group, pair, b.PageTokens)
	if err == nil {
		return entry, nil
	}
	pageTokens := cmp.Or(b.PageTokens, kernel.TileTokens)
	if unfit := cmp.Or(pair.Keys.Fits(true, headDim, pageTokens), pair.Values.Fits(false, headDim, pageTokens)); unfit != nil {
		return nil, unfit
	}
	return nil, fmt.Errorf("%w; add `- {head_dim: %d, group: %d, keys: %s, values: %s, page: {tokens: %d}}` "+
		"under `attention:` in a spec, run `kerfc build SPEC -o DIR`, and run again with --kernels DIR",
		err, headDim, group, file.Keys, file.Values, pageTokens)
}

type benchStep struct {
	benchFlags
	modelFlags
	Cases  []benchCase `default:"1x512,32x8k" help:"Sequences x prompt tokens, separated by commas."`
	Steps  int         `default:"33" help:"Decode steps to take the median of."`
	WarmUp bool        `help:"Run each case once untimed first, so that its prefill pays for no page faults."`
}

func (b *benchStep) Run(ctx context.Context, c *console) error {
	if err := checkCount("--steps", b.Steps, len(b.Cases)); err != nil {
		return err
	}
	m, err := b.open(ctx, b.options(b.Model, c.log))
	if err != nil {
		return err
	}
	var report benchReport[bench.StepResult]
	cases := make([]bench.Case, len(b.Cases))
	for i, size := range b.Cases {
		cases[i] = size.Case
	}
	if report.Results, report.Device, err = bench.Step(ctx, m, cases, b.Steps, b.WarmUp); err != nil {
		return err
	}
	return report.print(c, b.benchFlags)
}

type benchCapacity struct {
	benchFlags
	modelFlags
}

func (b *benchCapacity) Run(ctx context.Context, c *console) error {
	m, err := b.open(ctx, b.options(b.Model, c.log))
	if err != nil {
		return err
	}
	result, device, err := bench.Capacity(ctx, m)
	if err != nil {
		return err
	}
	return benchReport[bench.CapacityResult]{Device: device, Results: []bench.CapacityResult{result}}.print(c, b.benchFlags)
}

func checkCount(flag string, count, cases int) error {
	const most = 10000
	if count < 1 || count > most {
		return fmt.Errorf("%s is %d; it must be from 1 to %d", flag, count, most)
	}
	if cases == 0 {
		return errors.New("--cases is empty; give one such as 32x8k")
	}
	return nil
}
