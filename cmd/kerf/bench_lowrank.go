package main

import (
	"context"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/bench"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/runtime/kernel"
)

// rigFlags are shared by the benchmarks that set each row's rank or adapter.
type rigFlags struct {
	benchFlags
	Cases   []benchCase `default:"1x512,32x512" help:"Sequences x prompt tokens, separated by commas."`
	Kernels []string    `sep:"none" placeholder:"DIR" help:"A folder from kerfc build, searched before the built-in kernels. May be repeated."`
	Repeats int         `default:"9" help:"Measurements to take the median of."`
}

func runRig[Result fmt.Stringer](ctx context.Context, c *console, f *rigFlags, weights formatName, run func(kernel.Device, *engine.Model) ([]Result, error)) error {
	if err := checkCount("--repeats", f.Repeats, len(f.Cases)); err != nil {
		return err
	}
	m, err := f.open(ctx, engine.Options{Weights: string(weights), Kernels: f.Kernels, Progress: c.log})
	if err != nil {
		return err
	}
	return benchOnGPU(c, f.benchFlags, func(device bench.TimedDevice) ([]Result, error) { return run(device, m) })
}

type benchAdapters struct {
	rigFlags
	Weights  formatName `default:"bf16" placeholder:"FORMAT" help:"Format of the matrices: bf16 (the default), int8 or int4."`
	Adapters int        `default:"8" help:"Different adapters, among which the sequences take turns."`
	Rank     int        `default:"16" help:"Their rank."`
}

func (b *benchAdapters) Run(ctx context.Context, c *console) error {
	if b.Rank < 1 || b.Rank > backend.MaxRank {
		return fmt.Errorf("--rank is %d; it must be from 1 to %d", b.Rank, backend.MaxRank)
	}
	if err := checkCount("--adapters", b.Adapters, len(b.Cases)); err != nil {
		return err
	}
	return runRig(ctx, c, &b.rigFlags, b.Weights, func(dev kernel.Device, m *engine.Model) ([]bench.AdapterResult, error) {
		return bench.Adapters(ctx, dev, m, backend.AdapterSlots{Count: b.Adapters, Rank: b.Rank}, plainCases(b.Cases), b.Repeats)
	})
}

type benchRanks struct {
	rigFlags
	Weights formatName `default:"int4" placeholder:"FORMAT" help:"Format of the matrices: int4 (the default), int8 or bf16."`
}

func (b *benchRanks) Run(ctx context.Context, c *console) error {
	return runRig(ctx, c, &b.rigFlags, b.Weights, func(dev kernel.Device, m *engine.Model) ([]bench.RankResult, error) {
		return bench.Ranks(ctx, dev, m, plainCases(b.Cases), b.Repeats)
	})
}
