// Package spec parses and checks the YAML files that declare kernels.
package spec

// Spec is one or more checked spec files, with format names resolved.
type Spec struct {
	// Formats lists the built-in formats, then those that the files define.
	Formats   []Format
	Attention []Attention
	Decoders  []Decoder
}

// Format says how key or value vectors are stored.
type Format struct {
	Name string
	// Transform is "none" or "hadamard".
	Transform string
	// Seed picks the signs of the transform.
	Seed uint32
	// Code is "f16", "bf16" or "codebook".
	Code string
	// Bits per value; 16 for a float code.
	Bits float64
	// Dims is the number of channels in a codebook entry; 0 for a float code.
	Dims int
	// Scale is "token" for a codebook, and "none" for a float code.
	Scale string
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
}

// Decoder asks for the kernels of a decoder step other than attention.
type Decoder struct {
	// Weights is "bf16".
	Weights string
}
