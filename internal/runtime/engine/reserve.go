package engine

import (
	"cmp"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

func (e *Engine) budget(bytes int64) pages.Budget {
	memory := e.backend.Memory()
	return pages.Budget{
		Bytes:          bytes,
		ExactPageBytes: memory.ExactPageBytes, ColdPageBytes: memory.ColdPageBytes, SlidingPageBytes: memory.SlidingPageBytes,
		Sequences: e.Limits.Sequences, Context: e.Limits.Context, Rows: e.Limits.Rows,
	}
}

func (e *Engine) reserve(requests []batch.Request, free int64) error {
	geometry, sparsity, budget := e.model.Plan.Geometry, &e.model.Plan.Sparsity, e.budget(free)
	for i := range requests {
		budget.Required = max(budget.Required, requests[i].Cached(e.Limits.Context, sparsity))
	}
	e.longest = e.longestKept(requests)
	budget.Context = e.longest
	budget.Bytes = e.poolBytes(budget)
	pools := geometry.Divide(budget)
	if e.model.options.PrefixCache {
		pools = divideForPrefixes(geometry, budget)
	}
	for i := range requests {
		tokens := requests[i].Cached(e.Limits.Context, sparsity)
		if needs := geometry.Needs(tokens); !pools.Covers(needs) {
			return &RequestError{Index: i, Err: e.model.tooLittleMemory(requests[i].PromptOnly, tokens, budget.Cost(needs), budget.Bytes)}
		}
	}
	if geometry.Capacity(pools) == 0 {
		return e.model.tooLittleMemory(false, geometry.PageTokens, budget.Cost(geometry.Needs(1)), budget.Bytes)
	}
	if err := e.backend.Reserve(pools); err != nil {
		return err
	}
	e.pools, e.CacheBytes = pools, budget.Cost(pools)
	if err := e.reserveHost(budget); err != nil {
		return err
	}
	options, err := e.batchOptions()
	if err != nil {
		return err
	}
	e.batcher = batch.New(e.Limits, geometry, pools, options)
	// An observer must not be shown the rows that run past a stop token.
	e.pipeline = newPipeline(e.batcher, e.backend, e.model.options.Observe == nil)
	return nil
}

// longestKept allows for any prompt if there are no requests, since a prompt is read whole.
func (e *Engine) longestKept(requests []batch.Request) (longest int) {
	for i := range requests {
		r := &requests[i]
		longest = max(longest, cmp.Or(r.Sparsity, &e.model.Plan.Sparsity).Evict.Peak(len(r.Prompt), r.Longest(e.Limits.Context)))
	}
	return cmp.Or(longest, e.Limits.Context)
}

// CacheTokens returns the tokens that the cache serves at once, in sequences that fill the context.
// Those that such a sequence evicts are counted.
func (e *Engine) CacheTokens() int {
	kept := e.model.Plan.Geometry.Holds(e.pools, e.longest, e.Limits.Sequences)
	return kept/e.longest*e.Limits.Context + kept%e.longest
}

// checkKVMemory refuses requests that --kv-memory cannot hold, before any weights are read.
func (m *Model) checkKVMemory(requests []batch.Request) error {
	if m.options.KVMemory == 0 {
		return nil
	}
	// No back end's pages are smaller than those without any kernel's padding.
	packed := newFootprint(&kernel.Library{}, m.Config.Shape.Attention(), m.Plan)
	for i := range requests {
		tokens := requests[i].Cached(m.Context(), &m.Plan.Sparsity)
		least := packed.bytes(m.Plan.Geometry.Needs(tokens))
		if allowed := m.options.KVMemory; least > allowed {
			return &RequestError{Index: i, Err: m.tooLittleMemory(requests[i].PromptOnly, tokens, least, allowed)}
		}
	}
	return nil
}

func (m *Model) tooLittleMemory(scoring bool, tokens int, needed, available int64) error {
	limit, remedy := "the device has %s free", "free some memory"
	if available == m.options.KVMemory && available > 0 {
		limit, remedy = "--kv-memory allows %s", "raise --kv-memory"
	}
	what, shrink := "prompt and answer", ", lower --max-tokens or choose a smaller --kv"
	if scoring {
		what, shrink = "text", " or lower --context"
	}
	return fmt.Errorf("%w: %d tokens of %s need at least %s of memory, and %s; %s",
		batch.ErrTooLarge, tokens, what, size(needed), fmt.Sprintf(limit, size(available)), remedy+shrink)
}
