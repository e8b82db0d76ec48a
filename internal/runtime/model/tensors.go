package model

import (
	"fmt"
	"math"
)

// Parts says which tensors a checkpoint has beyond those that its blocks imply.
type Parts struct {
	QKVBias, OutputBias bool
	// OutNorms is for a layer's AttentionOutNorm and MLPOutNorm, and LayerScale for its Scale.
	OutNorms, LayerScale bool
	// RouterBias is for Experts.Bias, and ExpertsApart for its Apart and Scales.
	RouterBias, ExpertsApart bool
	// InputScale is LayerInputs.EmbeddingScale.
	InputScale float32
	// DraftLayers may follow the last layer. They guess further tokens, and are skipped.
	DraftLayers int
}

// role is what a tensor is for.
type role uint8

const (
	// A projection is a matrix of a layer's modules or experts. A table is any other matrix.
	projection role = iota
	table
	gain
	bias
	core
)

// slot describes one tensor of a decoder.
type slot struct {
	// name has the prefix "model.".
	name string
	dims []int
	role role
	// A gain is offset + factor · what is stored.
	offset, factor float32
	// stack is set for an expert's matrix.
	stack *stack
	// place is that of a module's matrix or of a core, and index counts cores or experts.
	place Place
	index int
}

func (t *slot) count() int64 {
	count := int64(1)
	for _, dim := range t.dims {
		count *= int64(dim)
	}
	return count
}

// walker is the one list of a decoder's tensors. Loading, saving, drawing and counting each visit it.
type walker struct {
	*Shape
	names naming
	visit func(t slot, m *Matrix)
}

// tensorSource returns the matrix for a slot.
type tensorSource func(t slot) Matrix

// build returns weights whose tensors come from a source.
func (s *Shape) build(from tensorSource) *Weights {
	w := &Weights{}
	s.walk(w, func(t slot, m *Matrix) { *m = from(t) })
	if s.TiedHead {
		w.Head = w.Embedding
	}
	for at := range s.AllTrains() {
		if s.Replaced(at.Layer, at.Module) {
			outputs, inputs := s.Sizes(at.Layer, at.Module)
			*w.Layers[at.Layer].Matrices()[at.Module] = Matrix{Rows: outputs, Cols: inputs, DType: BF16}
		}
	}
	return w
}

// walk visits each tensor that holds data, the trains last. It gives w any structure that it lacks.
func (s *Shape) walk(w *Weights, visit func(t slot, m *Matrix)) {
	k := walker{s, s.naming(), visit}
	k.table(&w.Embedding, embeddingTensor, s.Vocab, s.Hidden)
	for i := range sized(&w.Layers, s.Layers) {
		k.layer(i, &w.Layers[i])
	}
	k.gain(&w.Norm, normTensor, s.Hidden)
	if !s.TiedHead {
		k.table(&w.Head, headTensor, s.Vocab, s.Hidden)
	}
	if s.LayerInput > 0 {
		k.layerInputs(present(&w.LayerInputs))
	}
	for at, shape := range s.AllTrains() {
		train := present(&w.Layers[at.Layer].Trains[at.Module])
		train.TrainShape, train.Rank = *shape, s.TopRank()
		for i := range sized(&train.Cores, len(shape.In)) {
			name := fmt.Sprintf("%s.cores.%d", s.Path(at.Layer, at.Module), i)
			visit(slot{name: name, dims: shape.CoreDims(i, train.Rank), role: core, place: at, index: i}, &train.Cores[i])
		}
	}
}

func present[T any](p **T) *T {
	if *p == nil {
		*p = new(T)
	}
	return *p
}

func sized[T any](list *[]T, length int) []T {
	if *list == nil {
		*list = make([]T, length)
	}
	return *list
}

func (k walker) table(m *Matrix, name string, rows, cols int) {
	k.visit(slot{name: name, dims: []int{rows, cols}, role: table}, m)
}

func (k walker) gain(m *Matrix, name string, width int) {
	k.visit(slot{name: name, dims: []int{width}, role: gain, offset: k.names.gainOffset, factor: 1}, m)
}

func (k walker) modules(i int, l *Layer, first, last Module) {
	for module := first; module <= last; module++ {
		if outputs, inputs := k.Sizes(i, module); outputs > 0 && !k.Replaced(i, module) {
			k.visit(slot{name: k.Path(i, module) + ".weight", dims: []int{outputs, inputs}, place: Place{i, module}}, l.Matrices()[module])
		}
	}
}

func (k walker) layer(i int, l *Layer) {
	path := layerPath(i)
	k.gain(&l.AttentionNorm, path+"input_layernorm.weight", k.Hidden)
	k.modules(i, l, Query, Output)
	k.biases(i, l)
	k.headNorms(i, l)
	if k.Parts.OutNorms {
		k.gain(&l.AttentionOutNorm, path+"post_attention_layernorm.weight", k.Hidden)
		k.gain(&l.MLPNorm, path+"pre_feedforward_layernorm.weight", k.Hidden)
		k.gain(&l.MLPOutNorm, path+"post_feedforward_layernorm.weight", k.Hidden)
	} else {
		k.gain(&l.MLPNorm, path+"post_attention_layernorm.weight", k.Hidden)
	}
	k.modules(i, l, Gate, Down)
	if k.Block(i).Routed {
		k.experts(path, present(&l.Experts))
	}
	if k.LayerInput > 0 {
		g := present(&l.InputGate)
		k.table(&g.Gate, path+"per_layer_input_gate.weight", k.LayerInput, k.Hidden)
		k.table(&g.Projection, path+"per_layer_projection.weight", k.Hidden, k.LayerInput)
		k.gain(&g.Norm, path+"post_per_layer_input_norm.weight", k.Hidden)
	}
	if k.Parts.LayerScale {
		k.gain(&l.Scale, path+"layer_scalar", 1)
	}
}

func (k walker) biases(i int, l *Layer) {
	for module, m := range []*Matrix{Query: &l.QueryBias, Key: &l.KeyBias, Value: &l.ValueBias, Output: &l.OutputBias} {
		has := k.Parts.QKVBias
		if Module(module) == Output {
			has = k.Parts.OutputBias
		}
		if outputs, _ := k.Sizes(i, Module(module)); has && outputs > 0 {
			k.visit(slot{name: k.Path(i, Module(module)) + ".bias", dims: []int{outputs}, role: bias}, m)
		}
	}
}

func (k walker) headNorms(i int, l *Layer) {
	b := k.Block(i)
	queries, keys := b.HeadDim, b.HeadDim
	switch b.HeadNorm {
	case NoHeadNorm:
		return
	case AllHeads:
		queries, keys = b.Heads*b.HeadDim, b.KVHeads*b.HeadDim
	}
	k.gain(&l.QueryNorm, layerPath(i)+"self_attn.q_norm.weight", queries)
	if !b.Borrows {
		k.gain(&l.KeyNorm, layerPath(i)+"self_attn.k_norm.weight", keys)
	}
}

func (k walker) experts(path string, e *Experts) {
	count, width, names := k.Routing.Count, k.Routing.Intermediate, k.names
	k.table(&e.Router, path+names.router, count, k.Hidden)
	if k.Parts.RouterBias {
		k.visit(slot{name: path + names.routerBias, dims: []int{count}, role: bias}, &e.Bias)
	}
	gateUp, down := path+names.experts+".gate_up_proj", path+names.experts+".down_proj"
	for kind, each := range []struct {
		list  *[]Matrix
		dims  []int
		stack stack
	}{
		{&e.Gate, []int{width, k.Hidden}, stack{gateUp, count, 0, 2}},
		{&e.Up, []int{width, k.Hidden}, stack{gateUp, count, 1, 2}},
		{&e.Down, []int{k.Hidden, width}, stack{down, count, 0, 1}},
	} {
		for i := range sized(each.list, count) {
			name := fmt.Sprintf("%s%s.%d.%s.weight", path, names.experts, i, names.expertMatrices[kind])
			k.visit(slot{name: name, dims: each.dims, stack: &each.stack, index: i}, &(*each.list)[i])
		}
	}
	if k.Parts.ExpertsApart {
		apart := present(&e.Apart)
		k.gain(&e.Scales, path+"router.per_expert_scale", count)
		k.visit(slot{name: path + "router.scale", dims: []int{k.Hidden}, role: gain, factor: inverseRoot(k.Hidden)}, &apart.Router)
		k.gain(&apart.Input, path+"pre_feedforward_layernorm_2.weight", k.Hidden)
		k.gain(&apart.Output, path+"post_feedforward_layernorm_2.weight", k.Hidden)
		k.gain(&apart.OwnOutput, path+"post_feedforward_layernorm_1.weight", k.Hidden)
	}
}

func (k walker) layerInputs(in *LayerInputs) {
	in.EmbeddingScale, in.ProjectionScale = k.Parts.InputScale, inverseRoot(k.Hidden)
	k.table(&in.Embedding, layerEmbeddingTensor, k.Vocab, k.Layers*k.LayerInput)
	k.table(&in.Projection, "model.per_layer_model_projection.weight", k.Layers*k.LayerInput, k.Hidden)
	k.gain(&in.Norm, "model.per_layer_projection_norm.weight", k.LayerInput)
}

func inverseRoot(n int) float32 { return float32(1 / math.Sqrt(float64(n))) }
