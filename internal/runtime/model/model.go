// Package model maps a checkpoint's config and tensors onto the shared blocks
// that the back ends run.
package model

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
}

// Weights is a decoder's tensors. Norm weights have one row.
type Weights struct {
	Embedding Matrix
	Layers    []Layer
	Norm      Matrix
	Head      Matrix
}

// Layer is one pre-norm block: attention, then a SiLU-gated MLP.
type Layer struct {
	AttentionNorm, Query, Key, Value, Output Matrix
	MLPNorm, Gate, Up, Down                  Matrix
}

// DType is the type of a matrix's elements.
type DType uint8

// The element types.
const (
	F32 DType = iota + 1
	F16
	BF16
)

// Size returns the bytes in one element.
func (t DType) Size() int {
	if t == F32 {
		return 4
	}
	return 2
}

// Matrix is row-major and little-endian, a row for each output. Data is
// read-only, and may be a mapped file at any alignment.
type Matrix struct {
	Rows, Cols int
	DType      DType
	Data       []byte
}
