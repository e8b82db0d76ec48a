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

	"github.com/kerf/kerf/internal/runtime/bench"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/model"
)

type benchCommand struct {
	Attention  benchAttention  `cmd:"" help:"Time one layer's decode attention on the GPU, as the runtime launches it."`
	Matmul     benchMatmul     `cmd:"" help:"Time one layer's four matmuls on the GPU, with all that is fused into them."`
	Train      benchTrain      `cmd:"" help:"Time one tensor train on the GPU, at one rank or with a mix of them."`
	Prefill    benchPrefill    `cmd:"" help:"Time one layer's attention over whole prompts on the GPU, as the runtime launches it."`
	Step       benchStep       `cmd:"" help:"Time whole decode steps, and the prefill before them."`
	Generation benchGeneration `cmd:"" help:"Follow the step time and the pages in use through one long generation."`
	Adapters   benchAdapters   `cmd:"" help:"Time steps on the GPU whose rows have different adapters, beside the base model's."`
	Ranks      benchRanks      `cmd:"" help:"Time steps on the GPU with corrected weights at each rank, and with ranks that change."`
	Serve      benchServe      `cmd:"" help:"Time streaming clients of a kerf serve in another process, over loopback."`
	Capacity   benchCapacity   `cmd:"" help:"Count the tokens that the cache holds, in sequences of --max-model-len."`
}

// benchFlags are shared by the benchmarks.
type benchFlags struct {
	Model string `arg:"" optional:"" help:"A folder, or a Hugging Face name (default: --shape, with seeded weights)."`
	Shape string `placeholder:"NAME" help:"Dimensions that need no files: llama-3.1-8b (the default), qwen3-0.6b or qwen3-30b-a3b."`
	JSON  bool   `name:"json" help:"Print the figures as a JSON object."`
}

const defaultShape = "llama-3.1-8b"

// benchShapes is by --shape.
var benchShapes = map[string]struct {
	title string
	shape func() *model.Shape
}{
	defaultShape:    {"Llama-3.1-8B shape", model.Llama8B},
	"qwen3-0.6b":    {"Qwen3-0.6B shape", model.Qwen3Small},
	"qwen3-30b-a3b": {"Qwen3-30B-A3B shape", model.Qwen3Mixture},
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

func plainCases(flags []benchCase) (cases []bench.Case) {
	for _, flag := range flags {
		cases = append(cases, flag.Case)
	}
	return cases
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

// benchOnGPU runs a benchmark on the first GPU, and prints its results.
func benchOnGPU[Result fmt.Stringer](c *console, f benchFlags, run func(bench.TimedDevice) ([]Result, error)) (err error) {
	device, err := cuda.Open(0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, device.Close()) }()
	report := benchReport[Result]{Device: device.Info().Name, Driver: device.DriverVersion().String()}
	if report.Results, err = run(device); err != nil {
		return err
	}
	return report.print(c, f)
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
