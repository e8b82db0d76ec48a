package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
)

const (
	// prefillLayers have pages of their own, and one measurement runs them all.
	prefillLayers = 4
	// maxPrefillRows bounds the tokens of a case, which form one step.
	maxPrefillRows = 1 << 17
)

// PrefillResult is the time of one layer's attention over whole prompts.
type PrefillResult struct {
	Case
	Keys         string  `json:"keys"`
	Values       string  `json:"values"`
	HeadDim      int     `json:"head_dim"`
	Kernel       string  `json:"kernel"`
	Microseconds float64 `json:"microseconds"`
	// Teraflops counts the two products over the causal half of the scores.
	Teraflops float64 `json:"teraflops"`
}

func (r PrefillResult) String() string {
	return fmt.Sprintf("%-9s %s/%s  %8.1f µs a layer  %5.0f TFLOP/s  with %s", r.Case, r.Keys, r.Values, r.Microseconds, r.Teraflops, r.Kernel)
}

// Prefill times all that a layer launches for attention when a step holds a case's whole
// prompts: append, encode, prefill and any merge. PoolBytes plays no part.
func (a *Attention) Prefill(ctx context.Context, cases []Case) (results []PrefillResult, err error) {
	for _, c := range cases {
		if c.Context < 2 || c.Context > maxPrefillRows/c.Batch {
			return nil, fmt.Errorf("%s cannot be one step of prefill; give prompts of 2 tokens or more, and up to %d in all", c, maxPrefillRows)
		}
	}
	a.begin()
	a.reshape(min(a.Shape.Layers, prefillLayers))
	for _, c := range cases {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		spent, err := a.timePrefill(c)
		if err != nil {
			return nil, err
		}
		seconds := spent.Seconds() / float64(a.Shape.Layers)
		flops := 2 * float64(c.Batch*a.Shape.Heads*a.Entry.HeadDim) * float64(c.Context) * float64(c.Context)
		results = append(results, PrefillResult{
			Case: c, Keys: a.Entry.Keys, Values: a.Entry.Values, HeadDim: a.Entry.HeadDim,
			Kernel: a.Entry.PrefillOn(&a.Library.Manifest, a.Device.Info()), Microseconds: seconds * 1e6, Teraflops: flops / seconds / 1e12,
		})
	}
	return results, nil
}

func (a *Attention) timePrefill(c Case) (_ time.Duration, err error) {
	rows := c.Batch * c.Context
	limits := batch.Limits{Rows: rows, Sequences: c.Batch, Context: c.Context}
	if a.cache, err = attend.New(a.Device, a.Library, a.Shape.Attention(), a.plan(), limits, a.Entry); err != nil {
		return 0, err
	}
	a.qkv, a.out = 0, 0
	defer func() { err = errors.Join(err, a.release()) }()
	step, counts := a.prompts(c)
	if err := a.cache.Reserve(counts); err != nil {
		return 0, err
	}
	if err := a.fillRows(rows); err != nil {
		return 0, err
	}
	if err := a.cache.Prepare(step, rows); err != nil {
		return 0, err
	}
	return timeGraph(a.Device, a.Repeats, a.attendLayers)
}

// prompts returns a case's step, on shuffled pages.
func (a *Attention) prompts(c Case) (*batch.Step, pages.Counts) {
	length := (c.Context-1)/a.Entry.PageTokens + 1
	counts := pages.Counts{Exact: c.Batch * length, Cold: [pages.MaxTiers]int{c.Batch * length * a.geometry.Tiers}}
	exact, cold := a.shuffled(counts.Exact), a.shuffled(counts.Cold[0])
	var step batch.Step
	for range c.Batch {
		chunk := batch.Chunk{Tokens: make([]int32, c.Context)}
		for range length {
			chunk.Exact = append(chunk.Exact, exact())
			if a.geometry.Tiers > 0 {
				chunk.Cold[0] = append(chunk.Cold[0], cold())
			}
		}
		step.Chunks = append(step.Chunks, chunk)
	}
	return &step, counts
}
