package gpu

import (
	"slices"

	"github.com/kerf/kerf/internal/runtime/chain"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// projection is the matrices that one input is multiplied by, with their trains and the slots for their adapters.
type projection struct {
	modules []model.Module
	// matrix has no data if trains replace every part.
	matrix dense.Matrix
	bias   kernel.Ptr
	// plain, if it has data, holds the plain trains. It comes first, and writes every result.
	plain    lowrank.Bank
	chains   []placedChain
	adapters lowrank.Bank
	// reach is the least that a step's adapters must have to touch it.
	reach reach
}

// placedChain is a train that is not plain. Its results are every step-th, from the first on.
type placedChain struct {
	*chain.Kernel
	cores       kernel.Ptr
	first, step int
}

func (p *placer) vocabulary(matrix dense.Matrix, inputs, outputs int) projection {
	site := &lowrank.Site{Inputs: inputs, Outputs: []int{outputs}, Width: (outputs + 3) / 4 * 4}
	return projection{matrix: matrix, adapters: p.slots(site), reach: everywhere}
}

// attentionModules returns the parts of a layer's first projection. Keys that serve as values too are there twice.
func attentionModules(a *model.Attention) []model.Module {
	switch {
	case a.Borrows:
		return []model.Module{model.Query}
	case a.KeysAreValues:
		return []model.Module{model.Query, model.Key, model.Key}
	}
	return []model.Module{model.Query, model.Key, model.Value}
}

// bias joins those of some modules, with zeros for any that has none. It is zero if none has.
func (p *placer) bias(l *model.Layer, modules []model.Module, width int) kernel.Ptr {
	biases := [model.Modules]model.Matrix{model.Query: l.QueryBias, model.Key: l.KeyBias, model.Value: l.ValueBias, model.Output: l.OutputBias}
	if !slices.ContainsFunc(modules, func(m model.Module) bool { return biases[m].Cols > 0 }) {
		return 0
	}
	joined, first := make([]float32, width), 0
	for _, module := range modules {
		copy(joined[first:], widened(biases[module]))
		first += l.Matrices()[module].Rows
	}
	return p.gains(floats(joined)).Data
}

// projection joins some of a layer's modules.
func (p *placer) projection(l *model.Layer, modules ...model.Module) projection {
	first := modules[0]
	site, replaced := &lowrank.Site{Interleaved: first == model.Gate}, true
	var parts []model.Matrix
	var trains []*model.Train
	for _, module := range modules {
		m, train := l.Matrices()[module], l.Trains[module]
		trains = append(trains, train)
		parts, site.Inputs, site.Outputs = append(parts, p.read(*m)), m.Cols, append(site.Outputs, m.Rows)
		replaced = replaced && train != nil && train.Replaces
	}
	source := dense.Stack(parts...)
	if site.Interleaved {
		source = dense.Interleave(parts[0], parts[1])
	}
	placed := projection{matrix: source.At(0, p.kernels.layerBits), modules: modules, reach: inAttention}
	if first >= model.Gate {
		placed.reach = inLayers
	}
	if !replaced {
		placed.matrix = p.matrix(source, p.kernels.layerBits)
	}
	site.Width = placed.matrix.Outputs
	placed.plain, placed.chains = p.trains(site, trains)
	placed.bias = p.bias(l, modules, site.Width)
	placed.adapters = p.slots(site)
	return placed
}

func (p *placer) trains(site *lowrank.Site, trains []*model.Train) (plain lowrank.Bank, chains []placedChain) {
	plain.Site = site
	start, chained := 0, 0
	for part, train := range trains {
		switch {
		case train == nil:
		case train.Plain():
			plain.Rank = train.Rank
		default:
			placed := placedChain{Kernel: p.kernels.chains[chainKey(&train.TrainShape)], first: start, step: 1}
			if site.Interleaved {
				placed.first, placed.step = part, 2
			}
			placed.cores = p.packed(placed.Bytes(), func() []byte { return placed.Pack(train) })
			chains, chained = append(chains, placed), chained+site.Outputs[part]
		}
		start += site.Outputs[part]
	}
	// Pairs of rank zero clear the results that chains leave out.
	if plain.Rank > 0 || len(chains) > 0 && chained < site.Width {
		plain.Data = p.packed(site.SlotBytes(plain.Rank), func() []byte { return site.Pack(plainPairs(trains)...) })
	}
	return plain, chains
}

func plainPairs(trains []*model.Train) []model.Pair {
	pairs := make([]model.Pair, len(trains))
	for part, train := range trains {
		if train != nil && train.Plain() {
			pairs[part] = lowrank.PairOf(train)
		}
	}
	return pairs
}

func (p *placer) slots(site *lowrank.Site) lowrank.Bank {
	room := p.adapters.room
	return lowrank.Bank{Site: site, Rank: room.Rank, Data: p.take(int64(room.Count) * site.SlotBytes(room.Rank))}
}
