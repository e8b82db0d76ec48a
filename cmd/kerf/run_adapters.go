package main

import (
	"context"
	"fmt"
	"strconv"

	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/engine"
)

// openForPrompts opens a model with room for the adapters that a batch's lines name. All stay in host memory.
func openForPrompts(ctx context.Context, options engine.Options, prompts []engine.Prompt) (*engine.Model, error) {
	model, err := engine.Open(ctx, options)
	if err != nil {
		return nil, err
	}
	seen, highest := map[string]bool{}, 0
	for i, prompt := range prompts {
		if prompt.Adapter == "" || seen[prompt.Adapter] {
			continue
		}
		rank, err := adapter.Rank(adapter.Folder{Path: prompt.Adapter}, model.Config.Shape)
		if err != nil {
			return nil, adapterError(prompts, i, err)
		}
		seen[prompt.Adapter], highest = true, max(highest, rank)
	}
	if len(seen) == 0 {
		return model, nil
	}
	options.AdapterSlots, options.HostAdapters = backend.AdapterSlots{Count: min(len(seen), defaultSlots), Rank: highest}, len(seen)
	return engine.Open(ctx, options)
}

// leaseAdapters gives requests their prompts' adapters, for as long as the engine lasts.
func leaseAdapters(ctx context.Context, running *engine.Engine, prompts []engine.Prompt, requests []batch.Request) (err error) {
	leases := map[string]*adapter.Lease{}
	for i, prompt := range prompts {
		if prompt.Adapter == "" {
			continue
		}
		if leases[prompt.Adapter] == nil {
			name := strconv.Itoa(i)
			if err = running.Adapters.Add(name, adapter.Folder{Path: prompt.Adapter}); err == nil {
				leases[prompt.Adapter], err = running.Adapters.Use(ctx, name)
			}
			if err != nil {
				return adapterError(prompts, i, err)
			}
		}
		requests[i].Adapter = leases[prompt.Adapter]
	}
	return nil
}

func adapterError(prompts []engine.Prompt, i int, err error) error {
	return &engine.RequestError{Index: i, Err: fmt.Errorf("adapter %.200q: %w", prompts[i].Adapter, err)}
}
