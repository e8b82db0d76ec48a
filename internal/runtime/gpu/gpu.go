// Package gpu runs a model on a kernel.Device: a GPU, or the simulator. Every
// launch is a generated kernel.
package gpu

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/kerf/kerf/internal/runtime/attend"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/sampler"
	"github.com/kerf/kerf/runtime/kernel"
)

// Backend is a model on a device.
type Backend struct {
	dev     kernel.Device
	shape   *model.Shape
	limits  batch.Limits
	kernels denseKernels
	sampler *sampler.Kernels
	cache   *attend.Cache
	memory  backend.Memory
	observe func(layer int, qkv []float32)
	// collective is nil unless the model is a shard.
	collective backend.Collective

	weights  weights
	adapters adapterSlots
	buffers  buffers
	// owned is what Close frees.
	owned    []kernel.Ptr
	reserved bool

	graphMode   backend.Graphs
	graphs      map[stepShape]kernel.Graph
	mixedGraphs int

	// flights is a ring, which submitted and collected count around.
	flights              [batch.MaxPlanned]flight
	submitted, collected int
	// last is what the latest step left in the residual stream and in the results.
	last stepShape

	// Host buffers, which every step reuses.
	inputs, edits []byte
	sampled       []batch.Sampled
	observed      []float32
}

var _ interface {
	backend.Adaptable
	backend.Backend
	backend.Queue
	backend.Spiller
	backend.Warmer
} = (*Backend)(nil)

// New loads the kernels and uploads the weights, after which the back end no
// longer needs config.Weights. Closing it leaves dev open.
func New(dev kernel.Device, lib *kernel.Library, config backend.Config) (*Backend, error) {
	shape, limits := config.Shape, config.Limits
	if err := cmp.Or(checkSizes(shape, limits), config.Adapters.Check()); err != nil {
		return nil, err
	}
	if err := attend.Missing(lib, shape.Attention(), config.Plan); err != nil {
		return nil, err
	}
	limits.Sequences = min(limits.Sequences, limits.Rows)
	b := &Backend{dev: dev, shape: shape, limits: limits, observe: config.Observe, graphMode: config.Graphs, graphs: map[stepShape]kernel.Graph{}}
	b.collective = config.Collective
	b.adapters = newAdapterSlots(config.Adapters, limits)
	var err error
	if b.kernels, err = b.loadDense(lib, config.WeightFormat); err != nil {
		return nil, err
	}
	if err := cmp.Or(b.loadLowRank(lib), b.loadShares(lib)); err != nil {
		return nil, err
	}
	if err := b.loadExperts(lib, config.Weights); err != nil {
		return nil, err
	}
	if b.sampler, err = sampler.Load(dev, lib); err != nil {
		return nil, err
	}
	b.sampler.Entropy = shape.TopRank() > 0
	if err := b.open(lib, config.Plan, config.Weights); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func checkSizes(shape *model.Shape, limits batch.Limits) error {
	switch {
	case shape.Hidden%dense.Multiple != 0:
		return fmt.Errorf("hidden_size is %d, and the GPU kernels need a multiple of %d; run this model on the CPU", shape.Hidden, dense.Multiple)
	case shape.LayerInput%dense.Multiple != 0:
		return fmt.Errorf("hidden_size_per_layer_input is %d, and the GPU kernels need a multiple of %d; run this model on the CPU", shape.LayerInput, dense.Multiple)
	case limits.Rows <= 0 || limits.Sequences <= 0:
		return fmt.Errorf("a step must have room for a token and a sequence, not %d and %d", limits.Rows, limits.Sequences)
	}
	return nil
}

// open allocates everything before the upload, so that a model that does not
// fit is refused at once.
func (b *Backend) open(lib *kernel.Library, plan *kvplan.Plan, source *model.Weights) (err error) {
	measure := placer{Backend: b}
	measure.place(source)
	if err := b.checkRoom(measure.bytes); err != nil {
		return err
	}
	if err := b.allocateBuffers(); err != nil {
		return err
	}
	if err := b.openFlights(); err != nil {
		return err
	}
	base, err := b.alloc(measure.bytes)
	if err != nil {
		return err
	}
	if b.cache, err = attend.New(b.dev, lib, b.shape.Attention(), plan, b.limits); err != nil {
		return err
	}
	upload := placer{Backend: b, base: base, uploader: dense.NewUploader(b.dev, dense.StagingBytes)}
	if b.weights = upload.place(source); upload.err != nil {
		return fmt.Errorf("uploading the weights: %w", upload.err)
	}
	info := b.dev.Info()
	b.memory = backend.Memory{FreeBytes: max(0, info.FreeBytes-margin(info))}
	for _, pool := range pages.AllPools() {
		*b.memory.PageBytes(pool) = b.cache.PageBytes(pool)
	}
	return nil
}

// margin is the memory left to the driver, for graphs and for rounding up allocations.
func margin(info kernel.DeviceInfo) int64 { return min(info.TotalBytes/16, 512<<20) }

func (b *Backend) checkRoom(weightBytes int64) error {
	var bufferBytes int64
	for _, buffer := range b.bufferSizes() {
		bufferBytes += buffer.bytes
	}
	info, slots := b.dev.Info(), ""
	if room := b.adapters.room; room.Count > 0 {
		slots = fmt.Sprintf(", with %d adapter slots of rank %d,", room.Count, room.Rank)
	}
	if free := max(0, info.FreeBytes-margin(info)); weightBytes+bufferBytes > free {
		return fmt.Errorf("too little GPU memory: the weights%s need %s and steps of %d tokens need %s, and %s has %s to spare",
			slots, humanize.IBytes(uint64(weightBytes)), b.limits.Rows, humanize.IBytes(uint64(bufferBytes)), info.Name, humanize.IBytes(uint64(free)))
	}
	return nil
}

func (b *Backend) alloc(bytes int64) (kernel.Ptr, error) {
	p, err := b.dev.Alloc(bytes)
	if err == nil {
		b.owned = append(b.owned, p)
	}
	return p, err
}

// Memory returns the sizes of pages, and the room for them.
func (b *Backend) Memory() backend.Memory { return b.memory }

// Reserve allocates the pools.
func (b *Backend) Reserve(counts pages.Counts) error {
	// Graphs hold the pools' addresses.
	if b.reserved {
		return errors.New("the pools are reserved already")
	}
	err := b.cache.Reserve(counts)
	b.reserved = err == nil
	return err
}

// ReserveHost allocates the pools' slots in host memory, which the device holds until it is closed.
func (b *Backend) ReserveHost(slots pages.Counts) error { return b.cache.ReserveHost(slots) }

// Close releases the graphs, pools, buffers and weights.
func (b *Backend) Close() error {
	// After a kernel's fault every call fails alike, so the first error is enough.
	var err error
	for _, graph := range b.graphs {
		err = cmp.Or(err, graph.Close())
	}
	if b.cache != nil {
		err = cmp.Or(err, b.cache.Close())
	}
	for _, p := range b.owned {
		err = cmp.Or(err, b.dev.Free(p))
	}
	b.graphs, b.cache, b.owned, b.reserved, b.last = nil, nil, nil, false, stepShape{}
	return err
}
