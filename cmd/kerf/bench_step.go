package main

import (
	"context"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/bench"
)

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
	if report.Results, report.Device, err = bench.Step(ctx, m, plainCases(b.Cases), b.Steps, b.WarmUp); err != nil {
		return err
	}
	return report.print(c, b.benchFlags)
}

type benchGeneration struct {
	benchFlags
	modelFlags
	Case    benchCase `default:"1x512" help:"Sequences x prompt tokens."`
	Tokens  int       `default:"32768" help:"Tokens for each sequence to generate."`
	Stretch int       `default:"4096" help:"Steps in each line of the report."`
}

func (b *benchGeneration) Run(ctx context.Context, c *console) error {
	if most := 1 << 24; min(b.Tokens, b.Stretch) < 1 || b.Tokens > most {
		return fmt.Errorf("--tokens is %d and --stretch %d; both must be from 1 to %d", b.Tokens, b.Stretch, most)
	}
	m, err := b.open(ctx, b.options(b.Model, c.log))
	if err != nil {
		return err
	}
	var report benchReport[bench.GenerationResult]
	if report.Results, report.Device, err = bench.Generation(ctx, m, b.Case.Case, b.Tokens, b.Stretch); err != nil {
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
