// Package model maps a checkpoint's config and tensors onto the shared blocks
// that the back ends run.
package model

import (
	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/internal/vec"
)

// Shape is all that a back end needs to know of a decoder but its weights.
type Shape struct {
	Architecture string
	Layers       int
	Hidden       int
	Intermediate int
	Heads        int
	KVHeads      int
	HeadDim      int
	Vocab        int
	// Context is the most positions that the model was made for.
	Context int
	NormEps float32
	// ScoreScale multiplies each query-key product.
	ScoreScale float32
	// RopeFrequencies has, for each i below HeadDim/2, the angle per position
	// by which channels i and i + HeadDim/2 turn. The angle is the float32
	// product of the two.
	RopeFrequencies []float32
	// TiedHead says that the output projection is the embedding.
	TiedHead bool
	// Windows has each layer's Attention.Window, or is nil when no layer has one.
	Windows []int
	SoftCap float32
	// Ranks lists those that the trains were made for, rising. Trains has each layer's, with
	// nil for a module that has none. Both are nil for a model without trains.
	Ranks  []int
	Trains [][Modules]*TrainShape
	// Stored names the format of the codes that the checkpoint has for the layers' matrices, if any.
	Stored string
}

// Attention is one layer's attention.
type Attention struct {
	Heads, KVHeads, HeadDim int
	// Window is how many tokens a token sees, itself included; zero for all.
	Window     int
	ScoreScale float32
	// SoftCap, unless zero, turns each scaled score s into SoftCap·tanh(s/SoftCap).
	SoftCap         float32
	RopeFrequencies []float32
}

// Attention returns the attention of every layer.
func (s *Shape) Attention() []Attention {
	layers := make([]Attention, s.Layers)
	for i := range layers {
		layers[i] = Attention{
			Heads: s.Heads, KVHeads: s.KVHeads, HeadDim: s.HeadDim,
			ScoreScale: s.ScoreScale, SoftCap: s.SoftCap, RopeFrequencies: s.RopeFrequencies,
		}
		if s.Windows != nil {
			layers[i].Window = s.Windows[i]
		}
	}
	return layers
}

// Weights is a decoder's tensors. Norm weights have one row.
type Weights struct {
	Embedding Matrix
	Layers    []Layer
	Norm      Matrix
	Head      Matrix

	// checkpoint is nil unless the data is mapped from files.
	checkpoint *safetensors.Checkpoint
}

// Evict takes mapped data out of resident memory, for a back end that has made its
// own copy of some. The matrices stay valid.
func (w *Weights) Evict() {
	if w.checkpoint != nil {
		w.checkpoint.Evict()
	}
}

// Layer is one pre-norm block: attention, then a SiLU-gated MLP.
type Layer struct {
	AttentionNorm, Query, Key, Value, Output Matrix
	MLPNorm, Gate, Up, Down                  Matrix
	// Trains has nil for a module without one. A matrix that is replaced has its sizes and no data.
	Trains [Modules]*Train
}

// Matrices returns the layer's projections.
func (l *Layer) Matrices() []*Matrix {
	return []*Matrix{&l.Query, &l.Key, &l.Value, &l.Output, &l.Gate, &l.Up, &l.Down}
}

// DType is the type of a matrix's elements.
type DType = vec.DType

// The element types.
const (
	F32  = vec.F32
	F16  = vec.F16
	BF16 = vec.BF16
)

// Matrix has a row for each output. Its data is read-only, and may be a mapped file.
type Matrix = vec.Matrix
