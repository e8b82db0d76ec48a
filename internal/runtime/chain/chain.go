// Package chain launches the kernels that run a whole tensor train, and packs its cores for them.
package chain

import (
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// Kernel serves every train of one shape.
type Kernel struct {
	entry           *kernel.Train
	tilings         []tiling
	multiprocessors int
}

type tiling struct {
	kernel.TrainTiling
	chain generated.Chain
}

// Load prepares the kernels for a shape that is not plain, from the entry with the lowest top rank that will do.
func Load(dev kernel.Device, lib *kernel.Library, shape *model.TrainShape, topRank int) (*Kernel, error) {
	entry, err := Find(lib, shape, topRank)
	if err != nil {
		return nil, err
	}
	k := &Kernel{entry: entry, multiprocessors: dev.Info().Multiprocessors}
	for _, t := range entry.Tilings {
		chain, err := generated.LoadChain(dev, lib, t.Kernel)
		if err != nil {
			return nil, err
		}
		k.tilings = append(k.tilings, tiling{t, chain})
	}
	return k, nil
}

// Find returns the entry that Load would use.
func Find(lib *kernel.Library, shape *model.TrainShape, topRank int) (best *kernel.Train, err error) {
	for i := range lib.Trains {
		t := &lib.Trains[i]
		serves := slices.Equal(t.In, shape.In) && slices.Equal(t.Out, shape.Out) && t.TopRank() >= topRank && !t.Plain()
		if serves && (best == nil || t.TopRank() < best.TopRank()) {
			best = t
		}
	}
	if best == nil {
		return nil, fmt.Errorf("no kernel folder has the tensor_train entry %s; run `kerfc spec` and `kerfc build`, and pass the folder with --kernels",
			&kernel.Train{In: shape.In, Out: shape.Out, Ranks: []int{topRank}})
	}
	return best, nil
}

// Bytes returns the size of a train's packed cores.
func (k *Kernel) Bytes() int64 { return k.entry.Bytes() }

// Launch multiplies the rows by the train whose packed cores are given. It allocates nothing, and its
// grid depends on the row count alone. No kernel may write the allocation that holds the cores.
func (k *Kernel) Launch(cores kernel.Ptr, rows lowrank.Rows, to lowrank.Target) error {
	if rows.Count == 0 {
		return nil
	}
	t := k.fastest(rows.Count)
	grid := kernel.Grid{X: t.Tiles, Y: k.rowStep(t, rows.Count)}
	return t.chain.Launch(grid, generated.ChainArgs{
		Ranks: rows.Ranks, Rows: int32(rows.Count), Flags: lowrank.Flags(rows, to),
		X: rows.X, XSquares: rows.Squares, XStride: int32(rows.Stride), Eps: rows.Eps,
		Out: to.Out, OutStride: int32(to.Stride), OutStep: int32(to.Step),
		Cores: cores, RowStep: int32(grid.Y),
	})
}

func (k *Kernel) fastest(rows int) (best *tiling) {
	least := math.MaxInt
	for i := range k.tilings {
		t := &k.tilings[i]
		if cycles := intmath.CeilDiv(rows*t.Tiles, k.multiprocessors) * t.Cycles; cycles < least {
			best, least = t, cycles
		}
	}
	return best
}

// rowStep returns the height of a grid that the device holds at once, so that each block fetches its cores for many rows.
func (k *Kernel) rowStep(t *tiling, rows int) int {
	return min(rows, max(1, k.multiprocessors*t.Blocks/t.Tiles))
}
