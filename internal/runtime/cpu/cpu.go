// Package cpu runs a model on the processor, in float32, on weights as they lie
// in the checkpoint.
//
// Every value has one fixed order of summation. So on a given machine, results
// are the same bit for bit whatever the batch, the chunk size, the number of
// threads or the placement of pages.
package cpu

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu/vec"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// Backend is the CPU device.
type Backend struct {
	shape   *model.Shape
	weights *model.Weights
	limits  batch.Limits
	// group is the number of query heads for each KV head.
	group     int
	threads   int
	freeBytes int64
	ops       vec.Ops
	pool      *pool[*worker]
	cache     cache
	buffers

	// What tasks read to learn their part; it changes only between jobs.
	plan       plan
	projection projection
	layer      int
	firstDraw  int
}

var _ backend.Backend = (*Backend)(nil)

// New opens a model on some threads, or on all cores if threads is zero. The
// weights must stay readable until Close.
func New(config backend.Config, threads int) (*Backend, error) {
	return open(config, threads, vec.Native())
}

func open(config backend.Config, threads int, ops vec.Ops) (*Backend, error) {
	if threads < 0 {
		return nil, fmt.Errorf("cannot run on %d threads", threads)
	}
	if threads == 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	if err := checkConfig(config); err != nil {
		return nil, err
	}
	available, err := availableBytes()
	if err != nil {
		return nil, err
	}
	shape := config.Shape
	needed := bufferBytes(shape, config.Limits)
	if needed > float64(available) {
		return nil, fmt.Errorf("steps of %d tokens need %.0f MiB of memory, and %d MiB are free", config.Limits.Rows, needed/(1<<20), available>>20)
	}
	b := &Backend{
		shape: shape, weights: config.Weights, limits: config.Limits,
		group: shape.Heads / shape.KVHeads, threads: threads, ops: ops,
		freeBytes: poolBudget(available, weightBytes(shape, config.Weights), int64(needed)),
		cache:     newCache(shape, config.Keys, config.Values),
		plan:      newPlan(shape, config.Limits, threads),
	}
	b.buffers = newBuffers(shape, config.Limits, b.plan.maxSplits)
	workers := make([]*worker, threads)
	for i := range workers {
		workers[i] = newWorker(b)
	}
	b.pool = newPool(workers)
	return b, nil
}

// Memory implements backend.Backend.
func (b *Backend) Memory() backend.Memory {
	return backend.Memory{
		PageTokens:     pageTokens,
		ExactPageBytes: int64(b.cache.exact.pageBytes()),
		ColdPageBytes:  int64(b.cache.cold.pageBytes()),
		FreeBytes:      b.freeBytes,
	}
}

// Reserve implements backend.Backend. The pools take physical memory only as
// their pages are written.
func (b *Backend) Reserve(geometry pages.Geometry, counts pages.Counts) error {
	compressed := b.cache.cold.pageBytes() > 0
	switch {
	case b.pool.closed.Load():
		return errors.New("the CPU device is closed")
	case b.cache.exact.pages > 0:
		return errors.New("the KV cache is already reserved")
	case geometry.PageTokens != pageTokens || geometry.Compressed != compressed || min(geometry.SinkPages, geometry.RecentPages) < 0:
		return fmt.Errorf("the page geometry %+v does not suit the CPU device with these formats", geometry)
	case counts.Exact <= 0 || (counts.Cold != 0 && !compressed):
		return fmt.Errorf("the page counts %+v do not suit these formats", counts)
	}
	if err := errors.Join(b.cache.exact.reserve(counts.Exact), b.cache.cold.reserve(counts.Cold)); err != nil {
		return errors.Join(err, b.cache.release())
	}
	b.cache.geometry = geometry
	return nil
}

// Step implements backend.Backend. It allocates nothing.
func (b *Backend) Step(step *batch.Step) ([]batch.Sampled, error) {
	if err := b.checkStep(step); err != nil {
		return nil, err
	}
	if len(step.Chunks) == 0 {
		return nil, nil
	}
	b.plan.build(step, b.cache.geometry)
	b.forward()
	return b.sample()
}

// Close stops the threads and frees the pools.
func (b *Backend) Close() error {
	b.pool.close()
	return b.cache.release()
}
