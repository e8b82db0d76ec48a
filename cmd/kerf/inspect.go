package main

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/kerf/kerf/internal/runtime/engine"
)

type inspectCommand struct {
	Model string `arg:"" help:"A folder, or a Hugging Face name."`
	cacheFlags
	JSON bool `name:"json" help:"Print a JSON object."`
}

func (i *inspectCommand) Run(ctx context.Context, c *console) error {
	report, err := engine.Inspect(ctx, i.options(i.Model, c.log))
	if err != nil {
		return err
	}
	if i.JSON {
		return c.printJSON(report)
	}
	var text rows
	text.model(report)
	text.cache(report)
	return c.print(text.String())
}

// rows is a table of names and values.
type rows struct{ strings.Builder }

func (t *rows) add(name, format string, args ...any) {
	fmt.Fprintf(t, "%-14s%s\n", name, fmt.Sprintf(format, args...))
}

func (t *rows) model(r *engine.Report) {
	t.add("architecture", "%s", r.Architecture)
	if r.KVLayers == r.Layers {
		t.add("layers", "%d", r.Layers)
	} else {
		t.add("layers", "%d, of which %d have a KV cache", r.Layers, r.KVLayers)
	}
	for _, kind := range r.Attention {
		detail := ""
		if len(r.Attention) > 1 {
			detail = fmt.Sprintf(", in %d layers", kind.Layers)
		}
		if kind.Window > 0 {
			detail += fmt.Sprintf(", with a window of %d tokens", kind.Window)
		}
		t.add("heads", "%d query, %d KV, of dim %d%s", kind.QueryHeads, kind.KVHeads, kind.HeadDim, detail)
	}
	t.add("context", "%d tokens", r.Context)
	if r.CannotRun != "" {
		t.add("hidden size", "%d", r.Hidden)
		t.add("cannot run", "%s", r.CannotRun)
		return
	}
	if r.Intermediate > 0 {
		t.add("hidden size", "%d, MLP %d", r.Hidden, r.Intermediate)
	} else {
		t.add("hidden size", "%d", r.Hidden)
	}
	if e := r.Experts; e != nil {
		t.add("experts", "%d of %d, each of width %d, in %d layers; %s parameters are active",
			e.Chosen, e.Count, e.Intermediate, e.Layers, humanize.Comma(e.ActiveParameters))
	}
	t.add("vocabulary", "%d", r.Vocab)
	t.add("parameters", "%s (%s at 16 bits)", humanize.Comma(r.Parameters), humanize.IBytes(uint64(2*r.Parameters)))
	if r.Weights != engine.DefaultWeights {
		t.add("weights", "%s, at %.2f bits in the layers' matrices; %s in all", r.Weights, r.WeightBits, humanize.IBytes(uint64(r.WeightBytes)))
	}
	if trains := r.Trains; trains != nil {
		t.add("trains", "%d that correct a matrix and %d that replace one, for ranks %v; %s parameters",
			trains.Correcting, trains.Replacing, trains.Ranks, humanize.Comma(trains.Parameters))
	}
}

func (t *rows) cache(r *engine.Report) {
	t.add("KV cache", "keys %s, values %s, in pages of %d tokens", r.Keys, r.Values, r.PageTokens)
	if len(r.Tiers) > 0 {
		t.add("exact", "the first %d tokens, the live page and the %d tokens before it", r.SinkTokens, r.RecentTokens)
	}
	for _, tier := range r.Tiers {
		span := "older tokens"
		if tier.Tokens > 0 {
			span = fmt.Sprintf("%d tokens", tier.Tokens)
		}
		var formats []string
		for _, name := range slices.Sorted(maps.Keys(tier.Formats)) {
			formats = append(formats, fmt.Sprintf("%d %s", tier.Formats[name], name))
		}
		t.add("tier", "%s at %.2f bits a value; KV heads: %s", span, tier.Bits, strings.Join(formats, ", "))
	}
	t.add("KV bytes", "%s a token, %s for the whole context",
		humanize.Commaf(math.Round(100*r.KVBytesPerToken)/100), humanize.IBytes(uint64(r.KVBytes)))
	if r.SlidingWindow > 0 {
		t.add("windows", "hold %s of that, which would be %s if they freed no page; past them a token adds %s bytes",
			humanize.IBytes(uint64(r.SlidingKVBytes)), humanize.IBytes(uint64(r.KVBytesUnfreed-r.KVBytes+r.SlidingKVBytes)),
			humanize.Commaf(math.Round(100*r.KVGrowthPerToken)/100))
	}
	if s := r.Select; s != nil {
		t.add("selection", "%s, by %s, in %d layers; summaries take %s of a token's bytes",
			selectBudget(s), s.By, s.Layers, humanize.Commaf(math.Round(100*s.SummaryBytesPerToken)/100))
	}
	if e := r.Evict; e != nil {
		t.add("eviction", "to %d tokens every %d, by %s; an answer of any length takes at most %s, or what its prompt takes",
			e.Tokens, e.Every, e.By, humanize.IBytes(uint64(e.KVBytes)))
	}
	switch {
	case r.GPUKernels:
		t.add("GPU kernels", "present")
	case r.CPUOnly != "":
		t.add("GPU kernels", "none: %s", r.CPUOnly)
	default:
		t.add("GPU kernels", "missing; kerfc spec and kerfc build make them, and the CPU needs none")
	}
}

func selectBudget(s *engine.SelectReport) string {
	switch {
	case s.Fraction == 0:
		return fmt.Sprintf("%d tokens", s.Tokens)
	case s.Tokens == 0:
		return fmt.Sprintf("%g of the context", s.Fraction)
	}
	return fmt.Sprintf("%g of the context and at least %d tokens", s.Fraction, s.Tokens)
}
