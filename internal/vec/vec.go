// Package vec holds the inner loops of the CPU back end and the page codecs, in AVX2 and in plain Go.
//
// Within one implementation, an output element's bits depend only on the
// inputs that its formula names: never on how many rows a call covers, nor on
// where the element falls in a register block. The two implementations agree
// within rounding.
package vec

//go:generate go run ./avx2gen -pkg vec -out avx2_amd64.s -stubs avx2_amd64.go

import "unsafe"

// Block is the number of columns that the loops handle at once.
const Block = 16

// Pad rounds n up to whole blocks.
func Pad(n int) int { return (n + Block - 1) / Block * Block }

// Ops is a set of inner loops.
type Ops interface {
	// Project sets out[t][n] to the product of x[t] and row n of w, for each t below rows.
	Project(out, x Grid, rows int, w Matrix)
	// ProjectPacked is Project for a packed matrix. Each row of x is Groups(w.Cols) long.
	ProjectPacked(out Grid, x []Fixed, rows int, w Matrix)
	// Fix rounds each Group of x, the last of which may be short, to within 2⁻¹⁵ of its
	// greatest magnitude. A value that is not finite spoils every product with it.
	Fix(dst []Fixed, x []float32)
	// Quantize rounds x to affine codes of that many bits, one to a byte. Each Group of
	// values, the last of which may be short, gets a bf16 scale and offset in the low
	// and high half of a number. They start as AffineNumbers, and are fitted to their
	// levels so many times. The implementations agree exactly on finite values.
	Quantize(codes []uint8, numbers []uint32, x []float32, bits, refits int)
	// Accumulate adds Σₖ a[r][k]·b[k][j] to c[r][j], for each r below rows. It
	// may leave anything in the columns from b.Width to Pad(b.Width).
	Accumulate(c, a Grid, rows int, b *Panel)
	// Widen fills dst with the first floats of src.
	Widen(dst []float32, src []byte, dtype DType)
	// Rescale sets dst[r][j] to src[r][j]·scales[r] + offsets[r], for Block rows of
	// width values, whole blocks. The scales and offsets are bf16.
	Rescale(dst, src Grid, width int, scales, offsets []byte)
	// Integers fills dst, whole blocks, with the indices in a little-endian bit
	// string less 2^(bits-1). Indices have up to 8 bits, and BitSlack bytes follow.
	Integers(dst []float32, packed []byte, bits int)
	// Lookup is Integers with each index's entry in its place. There are at least Block entries.
	Lookup(dst []float32, packed []byte, bits int, entries []float32)
	// E4M3 fills dst, whole blocks, with 8-bit floats. The codes of NaN read as ±480.
	E4M3(dst []float32, packed []byte)
	// Levels fills dst with the levels of a scaled type's codes, times a scale. The codes of NaN read as anything.
	Levels(dst []float32, codes []byte, dtype DType, scale float32)
	// Transpose turns Block rows of width values into width rows of Block. Both
	// slices have room for Block·Pad(width) values.
	Transpose(dst, src []float32, width int)
	// Exponentiate replaces x, whole blocks, with exp(x - peak), and returns the
	// peak and the new sum. The sum is NaN if any value is.
	Exponentiate(x []float32) (peak, sum float32)
	// SoftCap replaces x, whole blocks, with limit·tanh(x/limit).
	SoftCap(x []float32, limit float32)
	// Gate replaces gate, whole blocks, with SiLU(gate)·up.
	Gate(gate, up []float32)
	// GateGELU is Gate with the approximation of GELU by tanh.
	GateGELU(gate, up []float32)
	// Nearest finds the nearest entry, the lowest among equals, to each of Block
	// points. Coordinate d of point j is points[d·Block+j]; dims is 1, 2 or 4.
	Nearest(indices *[Block]int32, points, entries []float32, dims int)
}

// DType is the type of stored elements.
type DType uint8

// The element types.
const (
	F32 DType = iota + 1
	F16
	BF16
	// Stored4 and Stored8 are Affine4 and Affine8 as a checkpoint has them. No loop reads them.
	Stored4
	Stored8
	// Affine4 and Affine8 are codes with a scale and an offset for each Group.
	Affine4
	Affine8
	// Int8 and FP8 (E4M3) are codes with a scale for each row, and BlockFP8 with one for each block.
	Int8
	FP8
	BlockFP8
)

// Size returns the bytes in one float, or one scaled code.
func (t DType) Size() int {
	switch {
	case t == F32:
		return 4
	case t.Scaled():
		return 1
	}
	return 2
}

// Matrix is little-endian, at any alignment, and row-major unless it is packed or a view.
type Matrix struct {
	Rows, Cols int
	DType      DType
	Data       []byte
	// Scales is set for a scaled type. FirstRow and FirstCol place the matrix in the one that they were made for.
	Scales             *Scales
	FirstRow, FirstCol int
	// pitch is zero but in a view, where it is the bytes between rows, or between columns if it is transposed.
	pitch      int
	transposed bool
}

// Grid is rows of floats, Stride apart.
type Grid struct {
	Data   []float32
	Stride int
}

// NewGrid allocates rows of at least Pad(width) values. The stride is an odd
// number of cache lines, so that a column does not crowd into a few cache sets.
func NewGrid(rows, width int) Grid {
	stride := Pad(width) | Block
	return Grid{make([]float32, rows*stride), stride}
}

// At returns the grid whose corner is at the given row and column.
func (g Grid) At(row, column int) Grid { return Grid{g.Data[row*g.Stride+column:], g.Stride} }

// Row returns the first width values of a row.
func (g Grid) Row(row, width int) []float32 { return g.Data[row*g.Stride:][:width] }

// Panel is a row-major matrix of Depth rows and Width columns.
type Panel struct {
	// Data must be followed by Slack readable bytes.
	Data         []byte
	DType        DType
	Depth, Width int
	// Stride is the elements from one row to the next, or zero for Width.
	Stride int
	// Next, if not empty, is the panel to fetch into the cache meanwhile.
	Next []byte
}

func (p *Panel) rowBytes() int { return max(p.Stride, p.Width) * p.DType.Size() }

// Slack is how far past the end of a panel Accumulate may read.
const Slack = 4 * Block

// BitSlack is how far past the end of a bit string the loops may read.
const BitSlack = 8

// Bytes views x as the data of an F32 panel.
func Bytes(x []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), 4*len(x))
}
