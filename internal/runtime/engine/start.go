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
	// longest is the most tokens that a sequence keeps: the context, or fewer with eviction.
	longest int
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
