package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/internal/runtime/shard"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	// randomSeed makes --random-weights the same model in every run.
	randomSeed = 1
	// maxRandomBytes keeps a config alone from exhausting the host.
	maxRandomBytes = 8 << 30
)

// CPUName is the Device of an engine that runs without a GPU.
const CPUName = "the CPU"

// Engine is a model on a device. One goroutine at a time may use it.
type Engine struct {
	// Device names what the model runs on.
	Device string
	Limits batch.Limits
	// CacheBytes is the size of a replica's pools, over all its ranks.
	CacheBytes int64
	// Adapters is nil without Options.AdapterSlots. Any goroutine may use it, also during Serve.
	Adapters *adapter.Manager

	model            *Model
	backend          backend.Backend
	batcher          *batch.Batcher
	pipeline         *pipeline
	defaultAdapter   batch.Adapter
	pools, hostPools pages.Counts
	// gpus has each rank's, and gpu the first. Both are nil on the CPU, and link is with one rank.
	gpu  kernel.Device
	gpus []placement
	link shard.Link
	// replicas starts with this engine, which stands for them all. In the others it is nil.
	replicas []*Engine
	// resources are closed in reverse order.
	resources []io.Closer
}

// Start loads the weights and reserves the cache. Given requests, it first checks
// that they can run, and reserves no more than they need; given none, it prepares
// for any within the options' limits.
func (m *Model) Start(ctx context.Context, requests []batch.Request) (*Engine, error) {
	if err := m.check(requests); err != nil {
		return nil, err
	}
	if err := cmp.Or(m.checkKVMemory(requests), m.checkAutoFlags(requests)); err != nil {
		return nil, err
	}
	e := &Engine{Device: CPUName, model: m}
	if err := e.start(ctx, requests); err != nil {
		_ = e.Close() // the first failure is the one to report
		return nil, err
	}
	return e, nil
}

func (e *Engine) start(ctx context.Context, requests []batch.Request) error {
	m, rows := e.model, defaultCPURows
	for e.replicas = []*Engine{e}; len(e.replicas) < m.options.Parallel.Data; {
		e.replicas = append(e.replicas, &Engine{Device: CPUName, model: m})
	}
	if err := e.openGPUs(); err != nil {
		return err
	}
	if e.gpu != nil {
		rows = defaultGPURows
	}
	for _, replica := range e.replicas {
		replica.Limits = m.limits(rows, requests)
		if err := replica.connect(); err != nil {
			return err
		}
	}
	if err := e.openBackends(ctx); err != nil {
		return err
	}
	free, err := e.freeBytes()
	if err != nil {
		return err
	}
	return e.eachReplica(func(replica *Engine) error {
		err := replica.reserve(requests, free)
		if err == nil && m.mayPickRanks(requests) {
			replica.scheduleRanks()
		}
		return err
	})
}

// limits returns the options' limits, lowered to what the requests can reach.
func (m *Model) limits(defaultRows int, requests []batch.Request) batch.Limits {
	asked := m.options.Limits
	limits := batch.Limits{
		Rows:      cmp.Or(asked.Rows, defaultRows),
		Sequences: cmp.Or(asked.Sequences, defaultSequences),
		Context:   m.Context(),
	}
	if len(requests) > 0 {
		longest := 0
		for i := range requests {
			longest = max(longest, requests[i].Longest(limits.Context))
		}
		limits.Context, limits.Sequences = longest, min(limits.Sequences, len(requests))
	}
	limits.Sequences = min(limits.Sequences, limits.Rows)
	limits.Rows = min(limits.Rows, limits.Sequences*limits.Context)
	return limits
}

func (e *Engine) openBackends(ctx context.Context) error {
	weights, err := e.loadWeights(ctx)
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := e.eachReplica(func(replica *Engine) error { return replica.openBackend(weights) }); err != nil || e.Adapters == nil {
		return err
	}
	for _, other := range e.replicas[1:] {
		e.Adapters.Lead(other.Adapters)
	}
	return nil
}

func (e *Engine) openBackend(weights *model.Weights) (err error) {
	m := e.model
	config := backend.Config{
		Shape: m.Config.Shape, Weights: weights, WeightFormat: m.WeightFormat, Plan: m.Plan, Limits: e.Limits, Adapters: m.slots, Graphs: m.options.Graphs, Observe: m.options.Observe,
		ObserveInputs: m.options.ObserveInputs,
	}
	if e.backend, err = e.newBackend(config); err != nil {
		return err
	}
	e.resources = append(e.resources, e.backend)
	return e.openAdapters(weights)
}

func (e *Engine) loadWeights(ctx context.Context) (*model.Weights, error) {
	shape := e.model.Config.Shape
	if e.model.options.RandomWeights {
		if bytes := model.RandomBytes(shape); bytes > maxRandomBytes {
			return nil, fmt.Errorf("--random-weights needs %s of memory for this shape, and its limit is %s", size(bytes), size(maxRandomBytes))
		}
		return model.Random(shape, randomSeed), nil
	}
	dir, err := e.model.fetch(ctx, hub.Weights)
	if err != nil {
		return nil, err
	}
	checkpoint, err := safetensors.Open(dir)
	if err != nil {
		return nil, err
	}
	e.resources = append(e.resources, checkpoint)
	weights, err := model.Load(shape, checkpoint)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return weights, nil
}

func (e *Engine) budget(bytes int64) pages.Budget {
	memory := e.backend.Memory()
	return pages.Budget{
		Bytes:          bytes,
		ExactPageBytes: memory.ExactPageBytes, ColdPageBytes: memory.ColdPageBytes, SlidingPageBytes: memory.SlidingPageBytes,
		Sequences: e.Limits.Sequences, Context: e.Limits.Context, Rows: e.Limits.Rows,
	}
}

func (e *Engine) reserve(requests []batch.Request, free int64) error {
	geometry, budget := e.model.Plan.Geometry, e.budget(free)
	for i := range requests {
		budget.Required = max(budget.Required, requests[i].Cached(e.Limits.Context))
	}
	budget.Bytes = e.poolBytes(budget)
	pools := geometry.Divide(budget)
	if e.model.options.PrefixCache {
		pools = divideForPrefixes(geometry, budget)
	}
	for i := range requests {
		tokens := requests[i].Cached(e.Limits.Context)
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

// CacheTokens returns the tokens that the cache holds at once, in sequences that fill the context.
func (e *Engine) CacheTokens() int {
	return e.model.Plan.Geometry.Holds(e.pools, e.Limits.Context, e.Limits.Sequences)
}

// checkKVMemory refuses requests that --kv-memory cannot hold, before any weights are read.
func (m *Model) checkKVMemory(requests []batch.Request) error {
	if m.options.KVMemory == 0 {
		return nil
	}
	// No back end's pages are smaller than those without any kernel's padding.
	packed := newFootprint(&kernel.Library{}, m.Config.Shape.Attention(), m.Plan)
	for i := range requests {
		tokens := requests[i].Cached(m.Context())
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

// Close releases the back end, the weights and the device.
func (e *Engine) Close() error {
	var errs []error
	// The others read the weights that this one holds.
	for _, replica := range e.replicas {
		if replica != e {
			errs = append(errs, replica.Close())
		}
	}
	for _, resource := range slices.Backward(e.resources) {
		errs = append(errs, resource.Close())
	}
	e.resources = nil
	return errors.Join(errs...)
}
