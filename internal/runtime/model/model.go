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
	Share        TokenShare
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
	// Blocks has each layer's shape, or is nil if the fields above give them all. Block reads either.
	Blocks     []Block
	Activation Activation
	// Routing is that of the layers with experts.
	Routing Routing
	// EmbeddingScale, unless zero, multiplies a token's embedding.
	EmbeddingScale float32
	// LogitCap, unless zero, turns each logit x into LogitCap·tanh(x/LogitCap).
	LogitCap float32
	// LayerInput is the width of each layer's share of Weights.LayerInputs, or zero.
	LayerInput int
	// Deepstack is how many leading layers may have given features added after them.
	Deepstack int
	Parts     Parts
	// Ranks lists those that the trains were made for, rising. Trains has each layer's, with
	// nil for a module that has none. Both are nil for a model without trains.
	Ranks  []int
	Trains [][Modules]*TrainShape
	// Stored names the format of the codes that the checkpoint has for the layers' matrices, if any.
	Stored string
	// Quantization is nil unless the config has a quantization_config.
	Quantization *Quantization
}

// Attention is one layer's attention.
type Attention struct {
	Heads, KVHeads, HeadDim int
	// Window is how many tokens a token sees, itself included; zero for all.
	Window     int
	ScoreScale float32
	// SoftCap, unless zero, turns each scaled score s into SoftCap·tanh(s/SoftCap).
	SoftCap float32
	// RopeFrequencies has the angle per position by which channels i and i + len(RopeFrequencies)
	// turn. Any channels after those stay as they are.
	RopeFrequencies []float32
	// RopeScale, unless zero, multiplies the channels that turn.
	RopeScale float32
	// RopeAxes, unless nil, says which of a token's three places each frequency takes. For text all are its position.
	RopeAxes []uint8
	HeadNorm HeadNorm
	// NormValues gives each head's values an RMS norm without gains.
	NormValues bool
	// KeysAreValues takes the values from the keys' projection, before its norm and RoPE. The layer has no Value.
	KeysAreValues bool
	// Borrows says that the layer has no keys or values, and reads the cache of layer Lender. Such layers come last.
	Borrows bool
	Lender  int
}

// Attention returns the attention of every layer that has a cache of its own.
func (s *Shape) Attention() (layers []Attention) {
	for i := range s.Layers {
		if b := s.Block(i); !b.Borrows {
			layers = append(layers, b.Attention)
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
	// LayerInputs is nil unless the shape has a LayerInput.
	LayerInputs *LayerInputs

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

// Layer is one pre-norm block: attention, then a gated MLP. A matrix that it lacks is the zero Matrix.
// Gains are those that multiply, with any offset of the checkpoint's added.
type Layer struct {
	AttentionNorm, Query, Key, Value, Output  Matrix
	MLPNorm, Gate, Up, Down                   Matrix
	QueryBias, KeyBias, ValueBias, OutputBias Matrix
	QueryNorm, KeyNorm                        Matrix
	// These norm the result of attention, and that of the MLP with its experts, before it joins the residual stream.
	AttentionOutNorm, MLPOutNorm Matrix
	Experts                      *Experts
	InputGate                    *InputGate
	// Scale, if it has data, is one number that multiplies the residual stream at the end.
	Scale Matrix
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
