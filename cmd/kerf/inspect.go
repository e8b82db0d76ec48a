package main

import (
	"context"
	"fmt"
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
	model, err := engine.Open(ctx, engine.Options{Model: i.Model, KV: i.KV, Kernels: i.Kernels, Progress: c.log})
	if err != nil {
		return err
	}
	if i.JSON {
		return c.printJSON(model.Inspect())
	}
	return c.print(describe(model.Inspect()))
}

func describe(r engine.Report) string {
	kernels := "missing; kerfc spec and kerfc build make them, and the CPU needs none"
	if r.GPUKernels {
		kernels = "present"
	}
	var text strings.Builder
	row := func(name, format string, args ...any) {
		fmt.Fprintf(&text, "%-14s%s\n", name, fmt.Sprintf(format, args...))
	}
	row("architecture", "%s", r.Architecture)
	row("layers", "%d", r.Layers)
	row("hidden size", "%d, MLP %d", r.Hidden, r.Intermediate)
	row("heads", "%d query, %d KV, of dim %d", r.Heads, r.KVHeads, r.HeadDim)
	row("vocabulary", "%d", r.Vocab)
	row("context", "%d tokens", r.Context)
	row("parameters", "%s (%s at 16 bits)", humanize.Comma(r.Parameters), humanize.IBytes(uint64(2*r.Parameters)))
	row("KV cache", "keys %s, values %s", r.Keys, r.Values)
	row("KV bytes", "%s a token, %s for the whole context",
		humanize.Commaf(r.KVBytesPerToken), humanize.IBytes(uint64(r.KVBytesPerToken*float64(r.Context))))
	row("GPU kernels", "%s", kernels)
	return text.String()
}
