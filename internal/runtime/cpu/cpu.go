// Package cpu runs a model on the processor, in float32, on weights as they lie
// in the checkpoint or quantised at load.
//
// Every value has one fixed order of summation. So on a given machine, results
// are the same bit for bit whatever the batch, the chunk size, the number of
// threads, the placement of pages, or the other rows' ranks and adapters.
package cpu

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/edsrzf/mmap-go"
	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/vmem"
	"github.com/kerf/kerf/internal/vec"
)

// Backend is the CPU device.
type Backend struct {
	shape   *model.Shape
	weights *model.Weights
	// packed holds the layers' matrices if they are quantised.
	packed mmap.MMap
	trains trains
	// slots has each active adapter, after a nil for the base model. slotRank bounds their ranks.
	slots         []*adapter
	slotRank      int
	limits        batch.Limits
	blocks        []block
	threads       int
	observe       func(layer int, qkv []float32)
	observeInputs func(layer int, module model.Module, inputs blas32.General)
	freeBytes     int64
	ops           vec.Ops
	pool          *pool[*worker]
	cache         cache
	buffers

	// What tasks read to learn their part; it changes only between jobs.
	plan       plan
	projection projection
	terms      terms
	mixture    mixture
	rowJob     rowJob
	peers      peers
	pruner     pruner
	// block is the shape of the current layer.
	block       *block
	layer, form int
	firstDraw   int
	// headOut is where the output projection last wrote.
	headOut vec.Grid
	// notFinite is set by any task that finds such a logit.
	notFinite atomic.Bool
}

var errClosed = errors.New("the CPU device is closed")

var _ interface {
	backend.Backend
	backend.Spiller
	backend.Adaptable
} = (*Backend)(nil)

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
	available, err := vmem.Available()
	if err != nil {
		return nil, err
	}
	shape := config.Shape
	trains, rank := newTrains(config.Weights), max(shape.TopRank(), config.Adapters.Rank)
	needed := bufferBytes(shape, config.Limits, rank) + float64(trains.bytes) + 2*4*float64(threads)*float64(trains.stateFloats)
	if needed > float64(available) {
		return nil, fmt.Errorf("steps of %d tokens need %.0f MiB of memory, and %d MiB are free", config.Limits.Rows, needed/(1<<20), available>>20)
	}
	if packed := packedBytes(config.Weights, config.WeightFormat); float64(packed)+needed > float64(available) {
		return nil, fmt.Errorf("%s weights need %d MiB of memory, and %d MiB are free", config.WeightFormat.Name, packed>>20, (available-int64(needed))>>20)
	}
	b := &Backend{
		shape: shape, weights: config.Weights, limits: config.Limits, observe: config.Observe, observeInputs: config.ObserveInputs,
		blocks: newBlocks(shape), threads: threads, ops: ops,
		trains: trains, slots: make([]*adapter, 1+config.Adapters.Count), slotRank: config.Adapters.Rank,
		cache:   newCache(config.Plan, shape.Attention()),
		mixture: newMixture(shape, config.Limits.Rows, config.WeightFormat != nil),
		plan:    newPlan(shape, config.Limits, threads),
	}
	if config.Plan.Sparsity.Select.On() {
		b.plan.reserveSelection(extentOf(shape), config.Limits, config.Plan.Geometry)
	}
	b.buffers = newBuffers(shape, config.Limits, b.plan.maxSplits, rank)
	if rank > 0 {
		b.terms = terms{pairs: make([]term, 0, maxProducts*config.Limits.Rows), chains: make([]term, 0, maxProducts*config.Limits.Rows)}
	}
	if config.Collective != nil {
		b.peers = newPeers(config)
	}
	b.pruner = newPruner(config.Plan, shape.Attention(), &b.cache)
	workers := make([]*worker, threads)
	for i := range workers {
		workers[i] = newWorker(b)
	}
	b.pool = newPool(workers)
	b.projection.rounded = newRoundedInputs(shape, config.Limits.Rows, widestInput(shape))
	if config.WeightFormat != nil {
		b.projection.fixed = make([]vec.Fixed, config.Limits.Rows*vec.Groups(widestInput(shape)))
		if err := b.pack(config.WeightFormat); err != nil {
			return nil, errors.Join(err, b.Close())
		}
	} else {
		b.compact()
	}
	b.freeBytes = poolBudget(available, weightBytes(shape, b.weights), int64(needed))
	return b, nil
}

// Memory implements backend.Backend.
func (b *Backend) Memory() backend.Memory {
	memory := backend.Memory{FreeBytes: b.freeBytes}
	for _, pool := range pages.AllPools() {
		*memory.PageBytes(pool) = int64(b.cache.pools[arenaOf(pool)].pageBytes)
	}
	return memory
}

// Reserve implements backend.Backend. The pools take physical memory only as
// their pages are written.
func (b *Backend) Reserve(counts pages.Counts) error {
	tiers := b.cache.geometry.Tiers
	switch {
	case b.pool.closed.Load():
		return errClosed
	case b.cache.reserved():
		return errors.New("the KV cache is already reserved")
	case !b.cache.suits(counts):
		return fmt.Errorf("the page counts %+v do not suit a cache of %d cold tiers", counts, tiers)
	}
	return b.cache.pools.reserve(counts)
}

// Step implements backend.Backend. It allocates nothing.
func (b *Backend) Step(step *batch.Step) ([]batch.Sampled, error) {
	if err := b.checkStep(step); err != nil {
		return nil, err
	}
	b.cache.copyPages(step)
	b.prunePages(step)
	b.plan.build(step, b.cache.geometry)
	if len(step.Chunks) == 0 {
		return nil, nil
	}
	b.plan.choose(b.shape.TopRank(), b.slots)
	if b.forward(); b.peers.err != nil {
		return nil, b.peers.err
	}
	return b.sample(), b.peers.err
}

// Close stops the threads and frees the pools and the quantised weights.
func (b *Backend) Close() error {
	b.pool.close()
	if b.packed == nil {
		return b.cache.release()
	}
	return errors.Join(b.cache.release(), b.packed.Unmap())
}
