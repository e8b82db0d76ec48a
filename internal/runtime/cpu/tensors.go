package cpu

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/model"
)

// checkBlocks requires a shape that can be run, and weights that have the parts which it names.
func checkBlocks(s *model.Shape, w *model.Weights) error {
	switch {
	case s.Blocks != nil && len(s.Blocks) != s.Layers:
		return fmt.Errorf("the model has %d layers, but shapes for %d", s.Layers, len(s.Blocks))
	case s.LayerInput < 0 || (s.LayerInput > 0) != (w.LayerInputs != nil):
		return fmt.Errorf("the weights do not suit layer inputs of %d channels", s.LayerInput)
	}
	for i := range s.Layers {
		if err := cmp.Or(checkAttention(s, i), checkParts(s, s.Block(i), &w.Layers[i])); err != nil {
			return fmt.Errorf("layer %d: %w", i, err)
		}
	}
	return nil
}

func checkAttention(s *model.Shape, layer int) error {
	a := s.Block(layer).Attention
	switch pairs := len(a.RopeFrequencies); {
	case min(a.Heads, a.KVHeads, a.HeadDim) <= 0 || a.Window < 0:
		return errNotPositive
	case a.Heads%a.KVHeads != 0:
		return fmt.Errorf("%d query heads cannot share %d KV heads evenly", a.Heads, a.KVHeads)
	case a.HeadDim < 2*pairs:
		return fmt.Errorf("head dim %d is less than twice the %d RoPE frequencies", a.HeadDim, pairs)
	case a.RopeAxes != nil && (len(a.RopeAxes) != pairs || slices.ContainsFunc(a.RopeAxes, func(axis uint8) bool { return axis > 2 })):
		return fmt.Errorf("the axes %v do not suit %d RoPE frequencies", a.RopeAxes, pairs)
	case !a.Borrows && layer > 0 && s.Block(layer-1).Borrows:
		return errors.New("it has a cache of its own, after a layer that borrows one")
	case a.Borrows && (a.Lender < 0 || a.Lender >= layer || !lends(s.Block(a.Lender).Attention, a)):
		return fmt.Errorf("it cannot borrow the cache of layer %d", a.Lender)
	}
	return nil
}

func lends(lender, a model.Attention) bool {
	return !lender.Borrows && lender.KVHeads == a.KVHeads && lender.HeadDim == a.HeadDim && lender.Window == a.Window
}

func checkParts(s *model.Shape, b model.Block, l *model.Layer) error {
	r, e := &s.Routing, l.Experts
	switch {
	case b.Intermediate < 0 || b.Intermediate == 0 && !b.Routed:
		return errNotPositive
	case l.InputGate != nil && s.LayerInput == 0:
		return errors.New("it has an input gate, and the model has no layer inputs")
	case b.Routed != (e != nil):
		return errors.New("only one of its shape and its weights has experts")
	case !b.Routed:
		return nil
	case min(r.Chosen, r.Intermediate) <= 0 || r.Chosen > r.Count || r.Groups < 0,
		r.Groups > 1 && (r.Count%r.Groups != 0 || r.GroupsChosen > r.Groups || r.GroupsChosen*(r.Count/r.Groups) < r.Chosen):
		return fmt.Errorf("the routing %+v is impossible", *r)
	case len(e.Gate) != r.Count || len(e.Up) != r.Count || len(e.Down) != r.Count:
		return fmt.Errorf("its weights are not those of %d experts", r.Count)
	}
	return nil
}

// tensor is a matrix and the size that the shape gives it.
type tensor struct {
	model.Matrix
	name       string
	rows, cols int
}

// tensors leaves out the matrices that trains replace, and those that the model rightly lacks.
func tensors(s *model.Shape, w *model.Weights) []tensor {
	_, tokens := s.HeldTokens()
	all := []tensor{{w.Embedding, "embedding", tokens, s.Hidden}, {w.Norm, "final norm", 1, s.Hidden}, {w.Head, "head", tokens, s.Hidden}}
	if in, width := w.LayerInputs, s.Layers*s.LayerInput; in != nil {
		all = append(all, tensor{in.Embedding, "layer input embedding", tokens, width},
			tensor{in.Projection, "layer input projection", width, s.Hidden}, tensor{in.Norm, "layer input norm", 1, s.LayerInput})
	}
	for i := range w.Layers {
		l, b := &w.Layers[i], s.Block(i)
		all = append(all, tensor{l.AttentionNorm, "attention norm", 1, s.Hidden}, tensor{l.MLPNorm, "MLP norm", 1, s.Hidden})
		all = append(all, moduleTensors(s, b, l)...)
		all = append(all, present(tensor{l.AttentionOutNorm, "attention out-norm", 1, s.Hidden}, tensor{l.MLPOutNorm, "MLP out-norm", 1, s.Hidden}, tensor{l.Scale, "layer scale", 1, 1})...)
		if g := l.InputGate; g != nil {
			all = append(all, tensor{g.Gate, "input gate", s.LayerInput, s.Hidden},
				tensor{g.Projection, "input gate's projection", s.Hidden, s.LayerInput}, tensor{g.Norm, "input gate's norm", 1, s.Hidden})
		}
		if l.Experts != nil {
			all = append(all, expertTensors(s, l.Experts)...)
		}
	}
	return slices.DeleteFunc(all, func(t tensor) bool { return t.rows*t.cols == 0 && len(t.Data) == 0 })
}

// present returns those of some optional tensors that are there.
func present(optional ...tensor) []tensor {
	return slices.DeleteFunc(optional, func(t tensor) bool { return len(t.Data) == 0 })
}

func moduleTensors(s *model.Shape, b model.Block, l *model.Layer) (all []tensor) {
	widths := [3]int{b.Heads * b.HeadDim, b.KVHeads * b.HeadDim, b.KVHeads * b.HeadDim}
	clear(widths[headProjections(&b.Attention):])
	queries, keys, values := widths[0], widths[1], widths[2]
	for module, t := range [model.Modules]tensor{
		{l.Query, "query", queries, s.Hidden},
		{l.Key, "key", keys, s.Hidden},
		{l.Value, "value", values, s.Hidden},
		{l.Output, "output", s.Hidden, queries},
		{l.Gate, "gate", b.Intermediate, s.Hidden},
		{l.Up, "up", b.Intermediate, s.Hidden},
		{l.Down, "down", s.Hidden, b.Intermediate},
	} {
		if train := l.Trains[module]; train == nil || !train.Replaces || t.Rows != t.rows || t.Cols != t.cols {
			all = append(all, t)
		}
	}
	all = append(all, present(tensor{l.QueryBias, "query bias", 1, queries}, tensor{l.KeyBias, "key bias", 1, keys},
		tensor{l.ValueBias, "value bias", 1, values}, tensor{l.OutputBias, "output bias", 1, s.Hidden})...)
	run := map[model.HeadNorm]int{model.EachHead: b.HeadDim, model.AllHeads: queries}[b.HeadNorm]
	return append(all, tensor{l.QueryNorm, "query norm", 1, run}, tensor{l.KeyNorm, "key norm", 1, min(run, keys)})
}

func expertTensors(s *model.Shape, e *model.Experts) []tensor {
	r := &s.Routing
	all := append(present(tensor{e.Bias, "router bias", 1, r.Count}, tensor{e.Scales, "expert scale", 1, r.Count}), tensor{e.Router, "router", r.Count, s.Hidden})
	first, count := e.Held()
	for i := first; i < first+count; i++ {
		all = append(all, tensor{e.Gate[i], "expert gate", r.Intermediate, s.Hidden},
			tensor{e.Up[i], "expert up", r.Intermediate, s.Hidden}, tensor{e.Down[i], "expert down", s.Hidden, r.Intermediate})
	}
	if n := e.Apart; n != nil {
		for _, gains := range []model.Matrix{n.Router, n.Input, n.Output, n.OwnOutput} {
			all = append(all, tensor{gains, "experts' norm", 1, s.Hidden})
		}
	}
	return all
}
