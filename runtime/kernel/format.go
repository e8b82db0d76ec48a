package kernel

// Basis is a change of basis after which a format keeps only some channels.
type Basis string

// The bases. They apply to keys alone.
const (
	// CalibratedBasis orders directions by how much they move the scores.
	CalibratedBasis Basis = "calibrated"
	// RopePairsBasis orders RoPE's channel pairs likewise.
	RopePairsBasis Basis = "rope_pairs"
	// PageBasis is fitted to each page. Its Rank rows b have rms 1, or are zero,
	// and are stored as f16. Each is the largest remainder of a token after the
	// rows before it are projected out, and is zero once only rounding remains.
	// The page's codes hold, in place of y, the coefficients ⟨y,b⟩/D rounded to f16,
	// and y ≈ Σ coefficient·b. A kernel may round ⟨query,b⟩ or that sum to f16.
	PageBasis Basis = "page"
)

// Format says how key or value vectors are stored, for any head dim D.
//
// A vector x is first written to an exact page as y, rounded to ExactCode. A
// full page is then cut into Parts, each encoded by its Coding.
//
// A Rotated format has y = M·S·x / D. S is the diagonal matrix of the signs.
// With D = m·n, m odd and n a power of two,
//
//	M[a·n+b][a'·n+b'] = (cos θ + sin θ) · (-1)^popcount(b & b'),  θ = 2π·a·a'/m.
//
// M is symmetric and M·M = D·I, so x = S·M·y, and q·x = (M·S·q)·y. Dividing by
// D, not its root, keeps y within the range of x.
//
// Before that, the keys and queries of any format may go through an affine map
// for each KV head, which the runtime derives from calibration. A Calibrated
// format needs one: the map puts its channels in order and, if there are Signs,
// rotates each part.
type Format struct {
	Name string `json:"name"`
	Coding
	// Signs has a '+' or '-' for each channel; head dim D takes the first D.
	// It is empty when the format has no transform.
	Signs string `json:"signs,omitempty"`
	Basis Basis  `json:"basis,omitempty"`
	// Rank is the number of channels that a format with a Basis keeps.
	Rank int `json:"rank,omitempty"`
	// Outliers, if set, gives the leading channels of keys a coding of their own.
	Outliers *Outliers `json:"outliers,omitempty"`
}

// Outliers is the first part of a split format.
type Outliers struct {
	Channels int `json:"channels"`
	Coding
}

// Stretch is a run of channels with one coding. Both counts are multiples of 16.
type Stretch struct {
	First, Channels int
	*Coding
}

// Parts returns the stretches that are stored. Channels past the last read as zero.
func (f *Format) Parts(headDim int) []Stretch {
	end := headDim
	if f.Basis != "" {
		end = f.Rank
	}
	if o := f.Outliers; o != nil {
		return []Stretch{{0, o.Channels, &o.Coding}, {o.Channels, end - o.Channels, &f.Coding}}
	}
	return []Stretch{{0, end, &f.Coding}}
}

// Calibrated reports whether the format cannot work without a calibrated map.
func (f *Format) Calibrated() bool {
	return f.Outliers != nil || f.Basis == CalibratedBasis || f.Basis == RopePairsBasis
}

// Compressed reports whether a full page differs from an exact one.
func (f *Format) Compressed() bool { return !f.Float() || f.Basis != "" || f.Outliers != nil }

// Rotated reports whether append multiplies by M·S.
func (f *Format) Rotated() bool { return f.Signs != "" && !f.Calibrated() }

// ExactCode is the 16-bit code of the pages that are not yet compressed.
// Values past the range of f16 saturate.
func (f *Format) ExactCode() Code {
	if f.Compressed() {
		return F16
	}
	return f.Code
}

// PackedBytes is the size of one side of a page with no padding at all.
func (f *Format) PackedBytes(headDim, tokens int) int {
	bytes := 0
	for _, p := range f.Parts(headDim) {
		bytes += int(p.Bits*float64(p.Channels*tokens))/8 + 2*tokens*p.Spans(p.Channels)*p.SpanNumbers()
		if p.Code == Table {
			bytes += 2 << p.IndexBits()
		}
	}
	if f.Basis == PageBasis {
		bytes += 2 * f.Rank * headDim
	}
	return bytes
}

// PerPage reports whether a page stores a table or a basis that its codes depend on.
func (f *Format) PerPage() bool {
	return f.Basis == PageBasis || f.Code == Table || f.Outliers != nil && f.Outliers.Code == Table
}
