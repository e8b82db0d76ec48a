package gpu

import (
	"cmp"
	"fmt"
	"runtime"

	"golang.org/x/sync/errgroup"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
)

// reach is how much of the model adapters touch. A step launches no kernels for the rest. There
// are few levels, since each has graphs of its own.
type reach uint8

const (
	nowhere reach = iota
	inAttention
	inLayers
	everywhere
)

// demand is what launches depend on, of one adapter or of all in a step.
type demand struct {
	reach reach
	// highRank says that the matmuls should leave the pairs to kernels of their own.
	highRank bool
}

func (d demand) join(other demand) demand {
	return demand{max(d.reach, other.reach), d.highRank || other.highRank}
}

// adapterSlots is the state of the slots.
type adapterSlots struct {
	room backend.AdapterSlots
	// demands is by slot, from 0 for the base model. An empty slot reaches nowhere.
	demands []demand
	grouper *lowrank.Grouper
	// ofRow and ofSample are the latest step's slots, counted from 0.
	ofRow, ofSample []int32
}

func newAdapterSlots(room backend.AdapterSlots, limits batch.Limits) adapterSlots {
	return adapterSlots{
		room: room, demands: make([]demand, 1+room.Count), grouper: lowrank.NewGrouper(max(1, room.Count)),
		ofRow: make([]int32, limits.Rows), ofSample: make([]int32, limits.Sequences),
	}
}

// kinds counts the base model too.
func (a *adapterSlots) kinds() int { return len(a.demands) }

func (a *adapterSlots) demandOf(step *batch.Step) (all demand) {
	for i := range step.Chunks {
		all = all.join(a.demands[step.Chunks[i].Adapter])
	}
	return all
}

// preparedAdapter is the start of a slot at each projection.
type preparedAdapter struct {
	owner  *Backend
	sites  []preparedSite
	demand demand
}

type preparedSite struct {
	*projection
	pairs  []model.Pair
	packed []byte
}

// PrepareAdapter implements backend.Adaptable.
func (b *Backend) PrepareAdapter(source *model.Adapter) (backend.PreparedAdapter, error) {
	if err := source.Fits(b.shape, b.adapters.room.Rank); err != nil {
		return nil, err
	}
	w := &b.weights
	a := &preparedAdapter{owner: b, demand: demand{reach: inAttention}}
	embedding := source.Embedding
	embedding.Scale *= cmp.Or(b.shape.EmbeddingScale, 1)
	a.add(&w.embedding, embedding)
	a.add(&w.head, source.Head)
	for i := range w.layers {
		l := &w.layers[i]
		for _, at := range []*projection{&l.qkv, &l.output, &l.gateUp, &l.down} {
			var pairs []model.Pair
			for _, module := range at.modules {
				pairs = append(pairs, source.Layers[i][module])
			}
			if pairs != nil {
				a.add(at, pairs...)
			}
		}
	}
	var packing errgroup.Group
	// A server's steps need a core meanwhile.
	packing.SetLimit(max(1, runtime.GOMAXPROCS(0)/2))
	for i := range a.sites {
		site := &a.sites[i]
		packing.Go(func() error {
			site.packed, site.pairs = site.adapters.Pack(site.pairs...), nil
			return nil
		})
	}
	return a, packing.Wait()
}

func (a *preparedAdapter) add(at *projection, pairs ...model.Pair) {
	a.sites = append(a.sites, preparedSite{projection: at, pairs: pairs})
	for i := range pairs {
		if rank := pairs[i].Rank(); rank > 0 {
			a.demand = a.demand.join(demand{at.reach, rank > dense.HiddenRank(a.owner.kernels.layerBits)})
		}
	}
}

// Bytes implements backend.PreparedAdapter.
func (a *preparedAdapter) Bytes() (total int64) {
	for i := range a.sites {
		total += int64(len(a.sites[i].packed))
	}
	return total
}

// Activate implements backend.PreparedAdapter.
func (a *preparedAdapter) Activate(slot int) error {
	slots := &a.owner.adapters
	if slot < 1 || slot > slots.room.Count {
		return fmt.Errorf("there is no adapter slot %d among %d", slot, slots.room.Count)
	}
	slots.demands[slot] = demand{}
	for i := range a.sites {
		if err := a.owner.dev.Write(a.sites[i].adapters.Slot(slot-1), a.sites[i].packed); err != nil {
			return err
		}
	}
	slots.demands[slot] = a.demand
	return nil
}
