// Package spec parses and checks the YAML files that declare kernels.
package spec

// Spec is one or more checked spec files, with format names resolved.
type Spec struct {
	// Formats lists the built-in formats, then those that the files define.
	Formats   []Format
	Attention []Attention
	Decoders  []Decoder
	// Schemes is the decoder entries that name one in place of a format.
	Schemes []string
	Trains  []Train
}

// Format says how keys, values or weights are stored. kernel.Format has the mathematics.
type Format struct {
	Name string
	// Transform is "none" or "hadamard".
	Transform string
	// Seed picks the signs of the transform.
	Seed uint32
	Coding
	// Basis is empty, "calibrated", "rope_pairs" or "page", and Rank the channels that it keeps.
	Basis string
	Rank  int
	// Outliers has no channels unless the format is split.
	Outliers Outliers
}

// Coding is a code with its scales.
type Coding struct {
	// Code is "f16", "bf16", "e4m3", "affine", "codebook" or "table".
	Code string
	Bits float64
	// Dims is the number of channels in an entry of a codebook, and 1 for other codes.
	Dims int
	// Scale is "none", "token" or "group".
	Scale string
}

// Outliers is the leading channels of a split format.
type Outliers struct {
	Channels int
	Coding
}

// Attention is one shape of KV cache.
type Attention struct {
	HeadDim      int
	Group        int
	Keys, Values Format
	PageTokens   int
	// Align is the alignment of a page in bytes, unless AlignPow2 is set.
	Align int
	// AlignPow2 pads each page to a power of two.
	AlignPow2 bool
	// Window, SoftCap and ScoreScale are zero when the spec does not set them.
	Window              int
	SoftCap, ScoreScale float64
}

// Decoder asks for the kernels of a decoder step other than attention.
type Decoder struct {
	// Weights is how the layers' matrices are stored.
	Weights Format
}
