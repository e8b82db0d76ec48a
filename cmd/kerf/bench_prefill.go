package main

import (
	"context"
	"errors"

	"github.com/kerf/kerf/internal/runtime/bench"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/engine"
)

type benchPrefill struct {
	benchFlags
	KV         string      `name:"kv" default:"f16" placeholder:"KV" help:"Cache format, or KEYS/VALUES (default: f16). Keys that need calibration are timed with an identity key map."`
	Kernels    []string    `sep:"none" placeholder:"DIR" help:"A folder from kerfc build, searched before the built-in kernels. May be repeated."`
	HeadDim    int         `placeholder:"N" help:"Channels in a head (default: the model's)."`
	PageTokens int         `placeholder:"N" help:"Tokens in a page (default: the kernels')."`
	Cases      []benchCase `default:"1x2k,1x8k" help:"Prompts x tokens, separated by commas."`
	Repeats    int         `default:"9" help:"Measurements to take the median of."`
}

func (b *benchPrefill) Run(ctx context.Context, c *console) (err error) {
	if err := checkCount("--repeats", b.Repeats, len(b.Cases)); err != nil {
		return err
	}
	m, err := b.open(ctx, engine.Options{Kernels: b.Kernels, Progress: c.log})
	if err != nil {
		return err
	}
	entry, err := (&benchAttention{KV: b.KV, HeadDim: b.HeadDim, PageTokens: b.PageTokens}).entry(m.Library, m.Config.Shape)
	if err != nil {
		return err
	}
	device, err := cuda.Open(0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, device.Close()) }()
	attention := bench.Attention{Device: device, Library: m.Library, Entry: entry, Shape: *m.Config.Shape, Repeats: b.Repeats}
	var cases []bench.Case
	for _, size := range b.Cases {
		cases = append(cases, size.Case)
	}
	report := benchReport[bench.PrefillResult]{Device: device.Info().Name, Driver: device.DriverVersion().String()}
	if report.Results, err = attention.Prefill(ctx, cases); err != nil {
		return err
	}
	return report.print(c, b.benchFlags)
}
