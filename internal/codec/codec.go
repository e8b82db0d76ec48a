// Package codec turns the keys, or the values, of one head's page into the form
// that a kernel.Format describes, and back.
//
// The packed form takes exactly Format.PackedBytes: the parts in turn, then the
// page's basis. It is the CPU's own; kernels lay the same numbers out differently.
package codec

import (
	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// Codec is one format for one side and shape of page. Threads may share it.
type Codec struct {
	format              *kernel.Format
	headDim, pageTokens int
	parts               []part
	// stored is the channels in all parts, and partBytes their size.
	stored, partBytes int
}

// New takes a consistent format that Fits the page, whose tokens are a multiple of vec.Block.
func New(f *kernel.Format, keys bool, headDim, pageTokens int) *Codec {
	c := &Codec{format: f, headDim: headDim, pageTokens: pageTokens}
	for _, stretch := range f.Parts(headDim) {
		p := newPart(stretch, keys, pageTokens, c.partBytes)
		c.parts, c.stored, c.partBytes = append(c.parts, p), p.First+p.Channels, p.end
	}
	return c
}

// Scratch is the space in which one thread runs any Codec of a shape.
type Scratch struct {
	ops vec.Ops
	// levels is a block of one part, and coefficients a page in its own basis.
	levels, coefficients []float32
	remainders, row      []float64
	// points and indices cover one part of a page.
	points  []float32
	indices []uint8
	entries [maxEntries]float32
	group   [maxDims * vec.Block]float32
	nearest [vec.Block]int32
	panel   vec.Panel
}

// NewScratch allocates all that Encode and Expand need.
func NewScratch(ops vec.Ops, headDim, pageTokens int) *Scratch {
	size := pageTokens * headDim
	return &Scratch{
		ops: ops, levels: make([]float32, vec.Block*headDim), coefficients: make([]float32, size),
		remainders: make([]float64, size), row: make([]float64, headDim),
		points: make([]float32, size), indices: make([]uint8, size),
	}
}

// Slack is how many bytes past a packed page must be within its slice's
// capacity. They are read, and have no effect.
const Slack = vec.BitSlack

// Width is the number of channels that Expand writes. The rest read as zero.
func (c *Codec) Width() int {
	if c.format.Basis == kernel.PageBasis {
		return c.headDim
	}
	return c.stored
}

// Encode packs y, which is [token][channel] of an exact page in a compressed format.
func (c *Codec) Encode(packed []byte, y []float32, s *Scratch) {
	source := vec.Grid{Data: y, Stride: c.headDim}
	if c.format.Basis == kernel.PageBasis {
		source = vec.Grid{Data: s.coefficients, Stride: c.stored}
		c.fitBasis(packed[c.partBytes:], y[:c.pageTokens*c.headDim], s)
		c.project(source, packed[c.partBytes:], y, s)
	}
	for i := range c.parts {
		c.parts[i].encode(packed, source.At(0, c.parts[i].First), s)
	}
}

// Expand writes the first Width channels of vec.Block tokens, from token first on.
func (c *Codec) Expand(dst vec.Grid, packed []byte, first int, s *Scratch) {
	target := dst
	if c.format.Basis == kernel.PageBasis {
		target = vec.Grid{Data: s.coefficients, Stride: c.stored}
	}
	for i := range c.parts {
		c.parts[i].expand(target.At(0, c.parts[i].First), packed, first, s)
	}
	if c.format.Basis == kernel.PageBasis {
		c.combine(dst, target, packed[c.partBytes:], s)
	}
}

// Decode writes [token][channel] of a whole page.
func (c *Codec) Decode(dst []float32, packed []byte, s *Scratch) {
	clear(dst[:c.pageTokens*c.headDim])
	for first := 0; first < c.pageTokens; first += vec.Block {
		c.Expand(vec.Grid{Data: dst[first*c.headDim:], Stride: c.headDim}, packed, first, s)
	}
}

// RoundTrip writes what y, [token][channel] of one page, reads as once it has
// been rounded to the exact code and packed. The slices may be the same.
func (c *Codec) RoundTrip(dst, y []float32) {
	dst = dst[:c.pageTokens*c.headDim]
	copy(dst, y)
	Round(c.format.ExactCode(), dst)
	if !c.format.Compressed() {
		return
	}
	s := NewScratch(vec.Native(), c.headDim, c.pageTokens)
	packed := make([]byte, c.format.PackedBytes(c.headDim, c.pageTokens)+Slack)
	c.Encode(packed, dst, s)
	c.Decode(dst, packed, s)
}

// Narrow returns the bits of v in a 16-bit code, saturating. It keeps NaN, so
// that a broken model is reported and not hidden.
func Narrow(code kernel.Code, v float32) uint16 {
	const maxBF16 = 0x1.fep127
	if code == kernel.BF16 {
		return half.BF16(saturate(v, maxBF16))
	}
	return half.F16(saturate(v, half.MaxF16))
}

// Round replaces each value with what Narrow stores for it.
func Round(code kernel.Code, y []float32) {
	widen := half.FromF16
	if code == kernel.BF16 {
		widen = half.FromBF16
	}
	for i, v := range y {
		y[i] = widen(Narrow(code, v))
	}
}

// DType returns the element type of a 16-bit code.
func DType(code kernel.Code) vec.DType {
	if code == kernel.BF16 {
		return vec.BF16
	}
	return vec.F16
}

func saturate(v, limit float32) float32 {
	switch {
	case v > limit:
		return limit
	case v < -limit:
		return -limit
	default:
		return v
	}
}
