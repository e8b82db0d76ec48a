package gpu

import (
	"runtime"
	"slices"
	"sync"

	"github.com/kerf/kerf/internal/runtime/chain"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

const tensorAlign = 256

type weights struct {
	embedding, head projection
	layers          []layer
	norm            dense.Gains
	layerInputs     *layerInputs
}

type layer struct {
	attentionNorm, mlpNorm    dense.Gains
	qkv, output, gateUp, down projection
	// The rest is as in model.Layer, and is zero where that is.
	queryNorm, keyNorm, attentionOutNorm, mlpOutNorm dense.Gains
	inputGate                                        *inputGate
	experts                                          *routed
	scale                                            *float32
}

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

// placer lays tensors out one after another. Without an uploader it only
// measures them. It stops uploading at the first error.
type placer struct {
	*Backend
	base     kernel.Ptr
	uploader *dense.Uploader
	bytes    int64
	err      error
	// unpacked has the trains whose places are taken and still empty.
	unpacked []unpacked
}

type unpacked struct {
	at   kernel.Ptr
	pack func() []byte
}

func (p *placer) place(source *model.Weights) weights {
	s := p.shape
	w := weights{norm: p.gains(source.Norm), layerInputs: p.layerInputs(source.LayerInputs)}
	w.embedding = p.vocabulary(p.matrix(dense.Stack(source.Embedding), dense.Wide), s.Vocab, s.Hidden)
	for i := range source.Layers {
		w.layers = append(w.layers, p.layer(&source.Layers[i], s.Block(i)))
	}
	head := w.embedding.matrix
	if !s.TiedHead {
		head = p.matrix(dense.Stack(source.Head), dense.Wide)
	}
	w.head = p.vocabulary(head, s.Hidden, s.Vocab)
	p.uploadTrains()
	return w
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

func (p *placer) layer(l *model.Layer, block model.Block) layer {
	placed := layer{
		attentionNorm: p.gains(l.AttentionNorm), queryNorm: p.gains(l.QueryNorm), keyNorm: p.gains(l.KeyNorm),
		qkv: p.projection(l, attentionModules(&block.Attention)...), output: p.projection(l, model.Output),
		attentionOutNorm: p.gains(l.AttentionOutNorm), mlpNorm: p.gains(l.MLPNorm), mlpOutNorm: p.gains(l.MLPOutNorm),
		inputGate: p.inputGate(l.InputGate), experts: p.experts(l.Experts),
	}
	if block.Intermediate > 0 {
		placed.gateUp, placed.down = p.projection(l, model.Gate, model.Up), p.projection(l, model.Down)
	}
	if len(l.Scale.Data) > 0 {
		placed.scale = &widened(l.Scale)[0]
	}
	return placed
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

func widened(vector model.Matrix) []float32 {
	values := make([]float32, vector.Cols)
	if len(vector.Data) > 0 {
		vec.Widen(values, vector.Data, vector.DType)
	}
	return values
}

func floats(values []float32) model.Matrix {
	return model.Matrix{Rows: 1, Cols: len(values), DType: model.F32, Data: vec.Bytes(values)}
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
		parts, site.Inputs, site.Outputs = append(parts, *m), m.Cols, append(site.Outputs, m.Rows)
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

func (p *placer) take(bytes int64) kernel.Ptr {
	at := p.base.Add(p.bytes)
	p.bytes += (bytes + tensorAlign - 1) / tensorAlign * tensorAlign
	return at
}

func (p *placer) uploads() bool { return p.uploader != nil && p.err == nil }

func (p *placer) packed(bytes int64, pack func() []byte) kernel.Ptr {
	at := p.take(bytes)
	if p.uploads() {
		p.unpacked = append(p.unpacked, unpacked{at, pack})
	}
	return at
}

// uploadTrains packs one on each core at a time.
func (p *placer) uploadTrains() {
	for round := range slices.Chunk(p.unpacked, runtime.GOMAXPROCS(0)) {
		var packing sync.WaitGroup
		packed := make([][]byte, len(round))
		for i := range round {
			packing.Go(func() { packed[i] = round[i].pack() })
		}
		packing.Wait()
		for i := range round {
			if p.err != nil {
				return
			}
			p.err = p.dev.Write(round[i].at, packed[i])
		}
	}
}

func (p *placer) matrix(source dense.Source, bits int) dense.Matrix {
	m := source.At(p.take(source.At(0, bits).Bytes()), bits)
	if p.uploads() {
		p.err = p.uploader.Matrix(m, source)
	}
	return m
}

func (p *placer) gains(source model.Matrix) dense.Gains {
	g := dense.Gains{Channels: source.Cols}
	if g.Channels == 0 {
		return g
	}
	g.Data = p.take(g.Bytes())
	if p.uploads() {
		p.err = p.uploader.Gains(g.Data, source)
	}
	return g
}
