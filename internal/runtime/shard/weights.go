package shard

import (
	"slices"

	"github.com/kerf/kerf/internal/runtime/model"
)

// Weights returns the rank's shard, and reads no other data. Its matrices stay where they lie, those cut by columns as views.
func (p Part) Weights(shape *model.Shape, whole *model.Weights) *model.Weights {
	w := *whole
	var tokens span
	tokens.first, tokens.count = p.Shape(shape).HeldTokens()
	w.Embedding, w.Head = rows(w.Embedding, tokens), rows(w.Head, tokens)
	if w.LayerInputs != nil {
		w.LayerInputs = new(*w.LayerInputs)
		w.LayerInputs.Embedding = rows(w.LayerInputs.Embedding, tokens)
	}
	w.Layers = slices.Clone(w.Layers)
	for i := range w.Layers {
		p.cutLayer(&w.Layers[i], shape.Block(i))
	}
	return &w
}

func (p Part) cutLayer(l *model.Layer, block model.Block) {
	kept := p.cuts(block)
	for module := range model.Modules {
		if m := l.Matrices()[module]; cutsInputs(module) {
			*m = view(*m, kept[module])
		} else {
			*m = rows(*m, kept[module])
		}
		if train := l.Trains[module]; train != nil {
			l.Trains[module] = cutTrain(train, module, kept[module])
		}
	}
	queries, keys := kept[model.Query], kept[model.Key]
	l.QueryBias, l.KeyBias, l.ValueBias = columns(l.QueryBias, queries), columns(l.KeyBias, keys), columns(l.ValueBias, keys)
	if p.Rank > 0 {
		l.OutputBias = model.Matrix{}
	}
	if block.HeadNorm == model.AllHeads {
		l.QueryNorm, l.KeyNorm = columns(l.QueryNorm, queries), columns(l.KeyNorm, keys)
	}
	if l.Experts != nil {
		l.Experts = p.experts(l.Experts)
	}
}

func (p Part) experts(whole *model.Experts) *model.Experts {
	e, count := *whole, len(whole.Gate)
	e.Gate, e.Up, e.Down = make([]model.Matrix, count), make([]model.Matrix, count), make([]model.Matrix, count)
	held, width := span{0, count}, p.of(whole.Gate[0].Rows)
	if p.WholeExperts {
		held, width = p.of(count), span{0, whole.Gate[0].Rows}
	}
	for i := held.first; i < held.first+held.count; i++ {
		e.Gate[i], e.Up[i], e.Down[i] = rows(whole.Gate[i], width), rows(whole.Up[i], width), view(whole.Down[i], width)
	}
	return &e
}

func cutTrainShape(whole *model.TrainShape, module model.Module, kept span) *model.TrainShape {
	t := *whole
	if cutsInputs(module) {
		t.In = []int{kept.count, 1}
	} else {
		t.Out = []int{1, kept.count}
	}
	return &t
}

// cutTrain takes a plain train, whose cores are [input][rank] in one row, and [rank][output].
func cutTrain(whole *model.Train, module model.Module, kept span) *model.Train {
	t := &model.Train{TrainShape: *cutTrainShape(&whole.TrainShape, module, kept), Rank: whole.Rank, Cores: slices.Clone(whole.Cores)}
	if cutsInputs(module) {
		t.Cores[0] = columns(t.Cores[0], kept.times(t.Rank))
	} else {
		t.Cores[1] = columns(t.Cores[1], kept)
	}
	return t
}

// Adapter returns the rank's shard of an adapter that fits the whole shape. Its pairs for the embedding and
// the head stay whole, since they are added once the ranks have joined those results.
func (p Part) Adapter(shape *model.Shape, whole *model.Adapter) *model.Adapter {
	a := *whole
	a.Layers = slices.Clone(a.Layers)
	for i := range a.Layers {
		kept := p.cuts(shape.Block(i))
		for module := range model.Modules {
			if pair := &a.Layers[i][module]; cutsInputs(module) {
				pair.Down = columns(pair.Down, kept[module])
			} else {
				pair.Up = rows(pair.Up, kept[module])
			}
		}
	}
	return &a
}

// columns copies, and so is for small tensors.
func columns(m model.Matrix, kept span) model.Matrix { return view(m, kept).Compact() }

// rows and view leave a matrix that is absent so, and one without data with only its sizes.
func rows(m model.Matrix, kept span) model.Matrix {
	if len(m.Data) == 0 {
		m.Rows = min(m.Rows, kept.count)
		return m
	}
	return m.Band(kept.first, kept.count)
}

func view(m model.Matrix, kept span) model.Matrix {
	if len(m.Data) == 0 || kept.count == m.Cols {
		m.Cols = min(m.Cols, kept.count)
		return m
	}
	return m.Columns(kept.first, kept.count)
}
