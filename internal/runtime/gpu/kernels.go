package gpu

import (
	"fmt"

	"github.com/kerf/kerf/internal/runtime/chain"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/experts"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// denseKernels is the kernels for the layers' weights, and those for the 16-bit output projection.
type denseKernels struct {
	layers, head *dense.Kernels
	layerBits    int
	// pairs is nil without trains or adapters. chains is by chainKey.
	pairs  *lowrank.Kernels
	chains map[string]*chain.Kernel
	// shares is nil unless the model is a shard.
	shares *dense.Shares
	// experts is nil for a model without any.
	experts *experts.Kernels
}

func chainKey(t *model.TrainShape) string { return fmt.Sprint(t.In, t.Out) }

// highestRank is that of any train or adapter, or zero.
func (b *Backend) highestRank() int {
	if b.adapters.room.Count == 0 {
		return b.shape.TopRank()
	}
	return max(b.shape.TopRank(), b.adapters.room.Rank)
}

func (b *Backend) loadLowRank(lib *kernel.Library) (err error) {
	if b.highestRank() == 0 {
		return nil
	}
	k := &b.kernels
	k.chains = map[string]*chain.Kernel{}
	for _, layer := range b.shape.Trains {
		for _, train := range layer {
			if train == nil || train.Plain() || k.chains[chainKey(train)] != nil {
				continue
			}
			if k.chains[chainKey(train)], err = chain.Load(b.dev, lib, train, b.shape.TopRank()); err != nil {
				return err
			}
		}
	}
	k.pairs, err = lowrank.Load(b.dev, lib)
	return err
}

// loadDense takes nil for 16-bit weights.
func (b *Backend) loadDense(lib *kernel.Library, format *kernel.Format) (k denseKernels, err error) {
	load := func(name string, bits, rows int) (*dense.Kernels, error) {
		decoder, err := dense.Find(lib, name, bits)
		if err != nil {
			return nil, err
		}
		return dense.Load(b.dev, lib, decoder, rows)
	}
	if format == nil {
		k.layers, err = load("bf16", dense.Wide, b.limits.Rows)
		if q := b.shape.Quantization; q != nil && err == nil {
			err = k.layers.LoadScheme(b.dev, lib, q.Scheme, b.limits.Rows)
		}
		return denseKernels{layers: k.layers, head: k.layers, layerBits: dense.Wide}, err
	}
	k.layerBits = int(format.Bits)
	wideRows := b.logitRows()
	if b.shape.LayerInput > 0 || b.shape.Routing.Count > 0 {
		wideRows = b.limits.Rows
	}
	if k.layers, err = load(format.Name, k.layerBits, b.limits.Rows); err == nil {
		k.head, err = load("bf16", dense.Wide, wideRows)
	}
	return k, err
}
