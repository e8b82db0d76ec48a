package kernel

import "math"

// Code is how a format stores a value.
type Code string

// The codes.
const (
	F16      Code = "f16"
	BF16     Code = "bf16"
	Codebook Code = "codebook"
)

// Format says how key or value vectors are stored, for any head dim D.
//
// A format with Signs stores y = M·S·x / D in place of x. S is the diagonal
// matrix of the signs. With D = m·n, m odd and n a power of two,
//
//	M[a·n+b][a'·n+b'] = (cos θ + sin θ) · (-1)^popcount(b & b'),  θ = 2π·a·a'/m.
//
// M is symmetric and M·M = D·I, so x = S·M·y, and q·x = (M·S·q)·y. Dividing by
// D, not its root, keeps y within the range of x.
//
// A Codebook format encodes y after it is rounded to f16. Each run of Dims
// channels of y / rms(y) becomes the index of its nearest entry, the lowest
// among equals. With ŷ the chosen entries, the token's bf16 scale is
// ⟨y,y⟩/⟨y,ŷ⟩ for a key, which makes inner products unbiased, and
// ⟨y,ŷ⟩/⟨ŷ,ŷ⟩ for a value, which minimises the error. A zero vector has scale zero.
type Format struct {
	Name string `json:"name"`
	Code Code   `json:"code"`
	// Bits per value, without the scale.
	Bits float64 `json:"bits"`
	// Dims is the number of channels in a codebook entry.
	Dims int `json:"dims,omitempty"`
	// Entries holds the codebook, Dims values an entry. Every value is exact
	// in both f16 and bf16.
	Entries []float32 `json:"entries,omitempty"`
	// Signs has a '+' or '-' for each channel; head dim D takes the first D.
	// It is empty when the format does not rotate.
	Signs string `json:"signs,omitempty"`
}

// Compressed reports whether full pages are re-encoded.
func (f *Format) Compressed() bool { return f.Code == Codebook }

// Rotated reports whether vectors are stored rotated.
func (f *Format) Rotated() bool { return f.Signs != "" }

// IndexBits is the width of one codebook index.
func (f *Format) IndexBits() int { return int(math.Round(f.Bits * float64(f.Dims))) }

// ExactCode is the 16-bit code of the pages that are not yet compressed.
// Values past the range of f16 saturate.
func (f *Format) ExactCode() Code {
	if f.Compressed() {
		return F16
	}
	return f.Code
}
