package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/bench"
	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// layerFlags choose the attention kernels to time.
type layerFlags struct {
	KV         string   `name:"kv" default:"f16" placeholder:"KV" help:"Cache format, or KEYS/VALUES (default: f16). Keys that need calibration are timed with an identity key map."`
	Kernels    []string `sep:"none" placeholder:"DIR" help:"A folder from kerfc build, searched before the built-in kernels. May be repeated."`
	HeadDim    int      `placeholder:"N" help:"Channels in a head (default: the model's)."`
	PageTokens int      `placeholder:"N" help:"Tokens in a page (default: the kernels')."`
}

// entry finds the kernels to time, or says how to make them.
func (b *layerFlags) entry(lib *kernel.Library, shape *model.Shape) (*kernel.Attention, error) {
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

// benchMix is a flag's spelling of a batch that may be ragged.
type benchMix struct{ bench.Mix }

func (b *benchMix) UnmarshalText(text []byte) (err error) {
	b.Mix, err = bench.ParseMix(string(text))
	return err
}

type benchAttention struct {
	benchFlags
	layerFlags
	Heads   int        `placeholder:"N" help:"Query heads, a multiple of the KV heads (default: the model's)."`
	Cases   []benchMix `default:"8x32k,32x8k,128x4k" help:"Sequences x tokens, separated by commas. A ragged batch is a sum: 1x128k+63x1k."`
	Select  tokenCount `placeholder:"TOKENS" help:"Time each case again with page selection, at this budget."`
	Pool    byteSize   `default:"20GiB" placeholder:"SIZE" help:"Most memory for the cache; layers are left out to fit (default: 20GiB)."`
	Repeats int        `default:"9" help:"Measurements to take the median of."`
}

func (b *benchAttention) Run(ctx context.Context, c *console) error {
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
	if b.Select < 0 {
		return fmt.Errorf("--select is %d; it must not be negative", b.Select)
	}
	shape.Heads = cmp.Or(b.Heads, shape.Heads)
	entry, err := b.entry(m.Library, &shape)
	if err != nil {
		return err
	}
	var cases []bench.Mix
	for _, size := range b.Cases {
		cases = append(cases, size.Mix)
	}
	return benchOnGPU(c, b.benchFlags, func(device bench.TimedDevice) (all []bench.AttentionResult, err error) {
		attention := bench.Attention{Device: device, Library: m.Library, Entry: entry, Shape: shape, PoolBytes: int64(b.Pool), Repeats: b.Repeats}
		for _, attention.Select = range slices.Compact([]int{0, int(b.Select)}) {
			results, err := attention.Run(ctx, cases)
			if err != nil {
				return nil, err
			}
			all = append(all, results...)
		}
		return all, nil
	})
}

type benchPrefill struct {
	benchFlags
	layerFlags
	Cases   []benchCase `default:"1x2k,1x8k" help:"Prompts x tokens, separated by commas."`
	Repeats int         `default:"9" help:"Measurements to take the median of."`
}

func (b *benchPrefill) Run(ctx context.Context, c *console) error {
	if err := checkCount("--repeats", b.Repeats, len(b.Cases)); err != nil {
		return err
	}
	m, err := b.open(ctx, engine.Options{Kernels: b.Kernels, Progress: c.log})
	if err != nil {
		return err
	}
	entry, err := b.entry(m.Library, m.Config.Shape)
	if err != nil {
		return err
	}
	return benchOnGPU(c, b.benchFlags, func(device bench.TimedDevice) ([]bench.PrefillResult, error) {
		attention := bench.Attention{Device: device, Library: m.Library, Entry: entry, Shape: *m.Config.Shape, Repeats: b.Repeats}
		return attention.Prefill(ctx, plainCases(b.Cases))
	})
}
