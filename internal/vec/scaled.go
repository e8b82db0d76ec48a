package vec

import (
	"math"

	"github.com/kerf/kerf/internal/half"
)

// Scales belongs to a matrix of Int8, FP8 or BlockFP8, and is shared by its slices. A weight is its code times its block's scale.
type Scales struct {
	// Values has a row of Across scales for each BlockRows rows, one for each BlockCols columns.
	Values                       []float32
	BlockRows, BlockCols, Across int
	// Input is the scale that activations are rounded with, or zero if each row's follows from its largest value.
	Input float32
}

// ScaleRun is how many adjacent BlockFP8 weights a GPU gives one scale. A slice of columns must start at a multiple of it.
const ScaleRun = 64

// Scaled reports whether the elements are 8-bit codes with Scales.
func (t DType) Scaled() bool { return t >= Int8 }

// RoundsInputs reports whether a matrix multiplies activations that are rounded to its own type.
func (t DType) RoundsInputs() bool { return t == Int8 || t == FP8 }

// Reach is the level that a row's largest activation is scaled to, unless the scale is static.
func (t DType) Reach() float32 {
	if t == Int8 {
		return 127.5
	}
	return half.MaxE4M3
}

// Level returns what a code of a scaled type stands for.
func (t DType) Level(code byte) float32 {
	if t == Int8 {
		return float32(int8(code))
	}
	return half.FromE4M3(code)
}

// Code returns the nearest level of a scaled type, ties to even.
func (t DType) Code(x float32) byte {
	if t == Int8 {
		return byte(int8(roundEven(max(-128, min(x, 127)))))
	}
	return half.E4M3(x)
}

// roundEven is for numbers below 2^22.
func roundEven(x float32) float32 { return float32(x+0x1.8p23) - 0x1.8p23 }

// Scale returns that of a weight in a scaled matrix.
func (m Matrix) Scale(row, col int) float32 {
	s := m.Scales
	return s.Values[(m.FirstRow+row)/s.BlockRows*s.Across+(m.FirstCol+col)/s.BlockCols]
}

// Decode fills dst with a row of a scaled matrix's weights.
func (m Matrix) Decode(ops Ops, dst []float32, row int) {
	for col, width := 0, m.Scales.BlockCols; col < m.Cols; {
		end := min(m.Cols, col+width-(m.FirstCol+col)%width)
		ops.Levels(dst[col:end], m.Data[row*m.Cols+col:], m.DType, m.Scale(row, col))
		col = end
	}
}

// Levels implements Ops.
func (Portable) Levels(dst []float32, codes []byte, dtype DType, scale float32) {
	for i := range dst {
		dst[i] = dtype.Level(codes[i]) * scale
	}
}

// RoundInput fills dst with x as a matrix that rounds its inputs takes it: each value's nearest level,
// times the scale. A value that is not finite makes all of them NaN.
func (m Matrix) RoundInput(dst, x []float32) {
	var sizeBits uint32
	for _, v := range x {
		sizeBits = max(sizeBits, math.Float32bits(v)&math.MaxInt32)
	}
	largest, scale := math.Float32frombits(sizeBits), m.Scales.Input
	if scale == 0 {
		scale = max(largest, 0x1p-100) / m.DType.Reach()
	}
	scale += 0 * largest
	for i, v := range x {
		dst[i] = m.DType.Level(m.DType.Code(v/scale)) * scale
	}
}
