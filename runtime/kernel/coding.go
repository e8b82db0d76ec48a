package kernel

import "math"

// Code is how a number is stored.
type Code string

// The codes. A stored number stands for scale·level + offset, with the scale and
// offset of its span. Both are bf16; a missing scale is one and a missing offset
// zero. Below, y is the values of a span, and "up" rounds up to bf16.
const (
	// F16 and BF16 have no scale.
	F16  Code = "f16"
	BF16 Code = "bf16"
	// E4M3 is the 8-bit float whose largest value is 448. The scale is
	// up(max|y| / 448), and y/scale rounds to the nearest level, saturating.
	E4M3 Code = "e4m3"
	// Affine has level = code - h, with h = 2^(Bits-1), and is the only code with
	// an offset: bf16(min y + h·(max y - min y)/(2h-1)). The scale is
	// up(max((offset - min y)/h, (max y - offset)/(h-1))), and each value takes
	// the nearest level.
	Affine Code = "affine"
	// Codebook replaces each run of Dims channels of y/rms(y) by the index of its
	// nearest entry. With ŷ the chosen entries, the scale is ⟨y,y⟩/⟨y,ŷ⟩ for keys,
	// which makes inner products unbiased, and ⟨y,ŷ⟩/⟨ŷ,ŷ⟩ for values, which
	// minimises the error. It is zero if the divisor is not positive.
	Codebook Code = "codebook"
	// Table is a scalar Codebook whose entries are fitted to each page: to all its
	// y/rms(y), or to y itself if there is no scale. They start at Entries, moved
	// to the mean and deviation of those numbers, and take TableRounds steps of
	// Lloyd's algorithm, in which an entry that no number chose stays. They are
	// then rounded, to f16 for keys and bf16 for values, and stored in the page.
	Table Code = "table"
)

// TableRounds is the number of steps that fit a Table.
const TableRounds = 6

// Scale says which values share a scale: those are a span.
type Scale string

// The scales.
const (
	NoScale Scale = "none"
	// PerToken is one span for a token's channels in the part.
	PerToken Scale = "token"
	// PerGroup is a span for every GroupChannels of them; the last may be short.
	PerGroup Scale = "group"
)

// GroupChannels is the width of a PerGroup span.
const GroupChannels = 32

// Coding is a code with its scales.
type Coding struct {
	Code Code `json:"code"`
	// Bits per value, without the scales.
	Bits float64 `json:"bits"`
	// Dims is the number of channels in an entry of a Codebook, and 1 for other codes.
	Dims  int   `json:"dims"`
	Scale Scale `json:"scale"`
	// Entries holds Dims values an entry, each exact in both f16 and bf16.
	Entries []float32 `json:"entries,omitempty"`
}

// Float reports whether the code is a 16-bit float.
func (c *Coding) Float() bool { return c.Code == F16 || c.Code == BF16 }

// IndexBits is the width of one stored number.
func (c *Coding) IndexBits() int { return int(math.Round(c.Bits * float64(c.Dims))) }

// SpanChannels is the width of a span in a part of that many channels.
func (c *Coding) SpanChannels(channels int) int {
	if c.Scale == PerGroup {
		return GroupChannels
	}
	return channels
}

// Spans is the number of spans in each token of such a part.
func (c *Coding) Spans(channels int) int { return (channels-1)/c.SpanChannels(channels) + 1 }

// SpanNumbers is how many bf16 numbers a span has: none, a scale, or a scale and an offset.
func (c *Coding) SpanNumbers() int {
	switch {
	case c.Scale == NoScale:
		return 0
	case c.Code == Affine:
		return 2
	}
	return 1
}
