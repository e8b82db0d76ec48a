package vec

import (
	"encoding/binary"
	"math"
	"unsafe"
)

// A packed matrix is tiles of Block rows by Group columns, left to right and then
// downwards, padded with zeros. A tile is lines of one 32-bit word for each row. The
// first line has the rows' numbers. The others have their codes in order, a byte
// each; with 4 bits, the high halves of those bytes hold the next four codes.
const lineBytes = 4 * Block

// PackedType returns the type of a matrix of affine codes with 4 or 8 bits.
func PackedType(bits int) DType {
	if bits == 4 {
		return Affine4
	}
	return Affine8
}

// Packed reports whether the type is one of affine codes.
func (t DType) Packed() bool { return t == Affine4 || t == Affine8 }

func (t DType) codeBits() int { return 4 << (t - Affine4) }

func (t DType) tileBytes() int { return lineBytes * (1 + t.codeBits()*Group/32) }

// MatrixBytes returns the length of a matrix's data.
func MatrixBytes(rows, cols int, t DType) int {
	if t.Packed() {
		return Pad(rows) / Block * Groups(cols) * t.tileBytes()
	}
	if t.StoredBits() > 0 {
		return rows * Groups(cols) * t.GroupBytes()
	}
	return rows * cols * t.Size()
}

// Band returns up to count rows from first on. In a packed matrix, first is a multiple of Block.
func (m Matrix) Band(first, count int) Matrix {
	m.Rows = min(count, m.Rows-first)
	if m.Scales != nil {
		m.FirstRow += first
	}
	if m.IsView() {
		m.Data = m.Data[m.offset(first, 0):]
		return m
	}
	m.Data = m.Data[MatrixBytes(first, m.Cols, m.DType):][:MatrixBytes(m.Rows, m.Cols, m.DType)]
	return m
}

// SetRow stores what Quantize made of a row in a packed matrix. The codes fill whole groups.
func (m Matrix) SetRow(row int, codes []uint8, numbers []uint32) {
	le, size := binary.LittleEndian, m.DType.tileBytes()
	tiles := m.Band(row/Block*Block, Block).Data
	for g := range Groups(m.Cols) {
		words, group := tiles[g*size:][4*(row%Block):size], (*[Group]uint8)(codes[g*Group:])
		le.PutUint32(words, numbers[g])
		if m.DType == Affine4 {
			for i := range Group / 8 {
				le.PutUint32(words[(1+i)*lineBytes:], le.Uint32(group[8*i:])|le.Uint32(group[8*i+4:])<<4)
			}
			continue
		}
		for i := range Group / 4 {
			le.PutUint32(words[(1+i)*lineBytes:], le.Uint32(group[4*i:]))
		}
	}
}

// Fixed is a Group of inputs to a packed matrix, as 16-bit multiples of a scale.
// Their products with codes sum exactly, and twice as fast as floats do.
type Fixed struct {
	// values has the middle two of every four exchanged, so that each pair meets
	// the same bits in the two halves of a word of codes.
	values     [Group]int16
	negatedSum int32
	sum, scale float32
}

const fixedBytes = int(unsafe.Sizeof(Fixed{}))

// paired returns the place of a column in Fixed.values.
func paired(column int) int { return column&^3 | column>>1&1 | column&1<<1 }

// Fix implements Ops.
func (Portable) Fix(dst []Fixed, x []float32) {
	for g := range Groups(len(x)) {
		values, peak, f := x[g*Group:min(len(x), (g+1)*Group)], float32(0), Fixed{}
		for _, v := range values {
			peak = max(peak, v, -v)
		}
		for i, v := range values {
			if level := float64(v / peak * math.MaxInt16); !math.IsNaN(level) {
				f.values[paired(i)] = int16(math.RoundToEven(level))
				f.negatedSum -= int32(f.values[paired(i)])
			}
		}
		f.sum, f.scale = float32(-f.negatedSum), peak/math.MaxInt16
		dst[g] = f
	}
}

// ProjectPacked implements Ops.
func (Portable) ProjectPacked(out Grid, x []Fixed, rows int, w Matrix) {
	groups, size, middle := Groups(w.Cols), w.DType.tileBytes(), int32(1)<<(w.DType.codeBits()-1)
	for n := range w.Rows {
		tiles := w.Data[n/Block*groups*size+4*(n%Block):]
		for t := range rows {
			var total float32
			for g := range groups {
				f, words := &x[t*groups+g], tiles[g*size:]
				scale, offset := SplitNumbers(binary.LittleEndian.Uint32(words))
				sum := f.dot(words[lineBytes:], w.DType) + middle*f.negatedSum
				total += (float32(sum)*scale + f.sum*offset) * f.scale
			}
			out.Data[t*out.Stride+n] = total
		}
	}
}

// dot returns the product with one row of a tile's codes.
func (f *Fixed) dot(words []byte, dtype DType) (sum int32) {
	if dtype == Affine4 {
		for i := range Group / 8 {
			word := binary.LittleEndian.Uint32(words[i*lineBytes:])
			sum += dotBytes(word&0x0f0f0f0f, (*[4]int16)(f.values[8*i:])) + dotBytes(word>>4&0x0f0f0f0f, (*[4]int16)(f.values[8*i+4:]))
		}
		return sum
	}
	for i := range Group / 4 {
		sum += dotBytes(binary.LittleEndian.Uint32(words[i*lineBytes:]), (*[4]int16)(f.values[4*i:]))
	}
	return sum
}

func dotBytes(codes uint32, v *[4]int16) int32 {
	return int32(uint8(codes))*int32(v[0]) + int32(uint8(codes>>16))*int32(v[1]) + int32(uint8(codes>>8))*int32(v[2]) + int32(codes>>24)*int32(v[3])
}
