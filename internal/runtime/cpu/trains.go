package cpu

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/model"
)

// train is a module's train as the loops take it: a chain, or else a pair, which may be zero.
type train struct {
	chain    *chain
	pair     pair
	replaces bool
}

// trains is all of a model's.
type trains struct {
	layers [][model.Modules]train
	bytes  int64
	// stateFloats is the room that a task needs for each of its two states.
	stateFloats int
}

func newTrains(weights *model.Weights) trains {
	all := trains{layers: make([][model.Modules]train, len(weights.Layers))}
	for l := range weights.Layers {
		for module, stored := range weights.Layers[l].Trains {
			if stored == nil {
				continue
			}
			t := &all.layers[l][module]
			if t.replaces = stored.Replaces; stored.Plain() {
				t.pair = plainPair(stored)
				all.bytes += t.pair.bytes()
			} else {
				t.chain = newChain(stored)
				all.bytes += t.chain.bytes()
				all.stateFloats = max(all.stateFloats, t.chain.digitsPerTask(1)*t.chain.digitFloats)
			}
		}
	}
	return all
}

func checkTrains(config backend.Config) error {
	top, slots := config.Shape.TopRank(), config.Adapters
	if top < 0 || top > backend.MaxRank {
		return fmt.Errorf("the trains have rank %d, and the limit is %d", top, backend.MaxRank)
	}
	if err := slots.Check(); err != nil {
		return err
	}
	for l := range config.Weights.Layers {
		layer := &config.Weights.Layers[l]
		for module, m := range layer.Matrices() {
			if t := layer.Trains[module]; t != nil && !trainFits(t, m, top) {
				return fmt.Errorf("layer %d: the train from %v to %v is not one of rank %d for a %d×%d matrix", l, t.In, t.Out, top, m.Rows, m.Cols)
			}
		}
	}
	return nil
}

func trainFits(t *model.Train, m *model.Matrix, rank int) bool {
	cores := len(t.Cores)
	if cores < 2 || len(t.In) != cores || len(t.Out) != cores || min(slices.Min(t.In), slices.Min(t.Out), rank) < 1 ||
		t.Rank != rank || productOf(t.In) != m.Cols || productOf(t.Out) != m.Rows {
		return false
	}
	for k, core := range t.Cores {
		if left, right := bonds(k, cores, rank); !model.HoldsFloats(core, left, t.Out[k]*t.In[k]*right) {
			return false
		}
	}
	return true
}
