package spec

// File is the syntax of a spec. The reader takes its keys from these types, and the JSON
// Schema takes the comments and limits too. A test holds the reader to those limits.
type File struct {
	// Version is the version of the spec's syntax.
	Version int `yaml:"version"`
	// Formats names formats of your own, beside the built-in ones.
	Formats map[string]FormatEntry `yaml:"formats,omitempty"`
	// Attention has an entry for each shape of KV cache.
	Attention []AttentionEntry `yaml:"attention,omitempty"`
	// Decoder asks for the rest of a step: embedding, norm, matmul and sampling.
	Decoder []DecoderEntry `yaml:"decoder,omitempty"`
	// TensorTrain has an entry for each shape of tensor train.
	TensorTrain []TrainEntry `yaml:"tensor_train,omitempty"`
}

// CodingEntry is the keys that a format and its outliers have in common.
type CodingEntry struct {
	// Code is how a number is stored: as a float, as a whole number with a scale and an offset (affine),
	// or as an index into entries that are fitted to a Gaussian (codebook) or to each page (table).
	Code string `yaml:"code" jsonschema:"enum=f16,enum=bf16,enum=e4m3,enum=affine,enum=codebook,enum=table"`
	// Bits is the bits for each value, before scales.
	Bits float64 `yaml:"bits,omitempty"`
	// Dims is the number of channels in an entry of a codebook.
	Dims int `yaml:"dims,omitempty" jsonschema:"enum=1,enum=2,enum=4,default=1"`
	// Scale is which values share a bf16 scale: a token's, or each group of 32 channels.
	Scale string `yaml:"scale,omitempty" jsonschema:"enum=none,enum=token,enum=group"`
}

// FormatEntry is one format.
type FormatEntry struct {
	CodingEntry `yaml:",inline"`
	// Transform is what comes before the code: nothing, or seeded signs and a rotation, which make vectors nearly Gaussian.
	Transform string `yaml:"transform,omitempty" jsonschema:"enum=none,enum=hadamard,default=none"`
	// Seed picks the signs of the transform.
	Seed int64 `yaml:"seed,omitempty" jsonschema:"minimum=0,maximum=4294967295,default=1"`
	// Basis keeps only some directions of the keys: calibrated ones, RoPE's channel pairs, or ones fitted to each page.
	Basis string `yaml:"basis,omitempty" jsonschema:"enum=calibrated,enum=rope_pairs,enum=page"`
	// Rank is the number of channels that the basis keeps: fewer than the head dim, and 16 or 32 for a page's basis.
	Rank int `yaml:"rank,omitempty" jsonschema:"minimum=16,maximum=496,multipleOf=16"`
	// Outliers gives some channels of the keys another code. Calibration picks them.
	Outliers OutliersEntry `yaml:"outliers,omitempty"`
}

// OutliersEntry is the outlier channels of a format.
type OutliersEntry struct {
	// Channels is how many channels get this code.
	Channels    int `yaml:"channels" jsonschema:"minimum=16,maximum=496,multipleOf=16"`
	CodingEntry `yaml:",inline"`
}

// AttentionEntry is one shape of KV cache.
type AttentionEntry struct {
	// HeadDim is the number of channels in a head.
	HeadDim int `yaml:"head_dim" jsonschema:"minimum=32,maximum=512,multipleOf=16"`
	// Group is the number of query heads for each KV head.
	Group int `yaml:"group" jsonschema:"minimum=1,maximum=32"`
	// Keys is the format of the keys.
	Keys string `yaml:"keys"`
	// Values is the format of the values. It cannot have a basis or outliers.
	Values string `yaml:"values"`
	// Page is the size and the alignment of a page.
	Page PageEntry `yaml:"page,omitempty"`
	// Window is how many tokens a token sees, itself included. The default is all.
	Window int `yaml:"window,omitempty" jsonschema:"minimum=1,maximum=1073741824"`
	// SoftCap is a number c that turns each scaled score s into c·tanh(s/c).
	SoftCap float64 `yaml:"softcap,omitempty" jsonschema:"minimum=0.000001,maximum=1000"`
	// Scale multiplies each query-key product. The default is 1/√head_dim.
	Scale float64 `yaml:"scale,omitempty" jsonschema:"minimum=0.000001,maximum=1000000"`
}

// PageEntry is an attention entry's page.
type PageEntry struct {
	// Tokens is the number of tokens in a page.
	Tokens int `yaml:"tokens,omitempty" jsonschema:"minimum=16,maximum=128,multipleOf=16,default=16"`
	// Align is the alignment of a page in bytes, or pow2 to pad each page to a power of two. The default is 32.
	Align any `yaml:"align,omitempty"`
}

// DecoderEntry is the kernels for one format of weights.
type DecoderEntry struct {
	// Weights is the format of the layers' matrices: bf16, or affine with 4 or 8 bits and a scale for each group.
	// It may also name the scheme of an 8-bit checkpoint.
	Weights string `yaml:"weights"`
}

// TrainEntry is one shape of tensor train.
type TrainEntry struct {
	// In is the modes of the input, one for each core, the slowest digit first. They multiply to at most 2²⁰.
	In []int `yaml:"in" jsonschema:"minItems=2,maxItems=4,minimum=1,maximum=65536"`
	// Out is the modes of the output, as many as the input has. They multiply to at most 2²⁰.
	Out []int `yaml:"out" jsonschema:"minItems=2,maxItems=4,minimum=1,maximum=65536"`
	// Ranks rise, up to 256 for two cores and up to 64 for more. The default is [1, 2, 4, 8, 16].
	Ranks []int `yaml:"ranks,omitempty" jsonschema:"minItems=1,uniqueItems=true,minimum=1,maximum=256"`
}
