package quant

import (
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// Coder gives the codes of a matrix's rows, one row at a time.
type Coder struct {
	// Codes and Numbers are as Row leaves them, and fill whole groups.
	Codes   []uint8
	Numbers []uint32

	bits   int
	values []float32
}

// NewCoder has room for rows of up to so many inputs.
func NewCoder(bits, inputs int) *Coder {
	groups := vec.Groups(inputs)
	return &Coder{Codes: make([]uint8, groups*vec.Group), Numbers: make([]uint32, groups), bits: bits, values: make([]float32, inputs)}
}

// Code rounds a row of floats, and takes stored codes as they are; those must have the coder's bits.
// The numbers past the row's end are zero, as are all those of a matrix without data.
func (c *Coder) Code(m model.Matrix, row int) {
	clear(c.Numbers)
	switch {
	case len(m.Data) == 0:
	case m.DType.StoredBits() > 0:
		m.LoadRow(row, c.Codes, c.Numbers)
	default:
		ops.Widen(c.values[:m.Cols], m.Band(row, 1).Data, m.DType)
		Row(c.bits, c.values[:m.Cols], c.Codes, c.Numbers[:vec.Groups(m.Cols)])
	}
}

// Decode fills values with the weights that the codes stand for.
func (c *Coder) Decode(values []float32) {
	middle := 1 << (c.bits - 1)
	for i := range values {
		scale, offset := vec.SplitNumbers(c.Numbers[i/vec.Group])
		values[i] = float32(int(c.Codes[i])-middle)*scale + offset
	}
}

// Store returns a matrix of floats as the codes that a checkpoint holds.
func Store(m model.Matrix, bits int) model.Matrix {
	stored := model.Matrix{Rows: m.Rows, Cols: m.Cols, DType: vec.StoredType(bits)}
	stored.Data = make([]byte, vec.MatrixBytes(m.Rows, m.Cols, stored.DType))
	coder := NewCoder(bits, m.Cols)
	for row := range m.Rows {
		coder.Code(m, row)
		clear(coder.Codes[m.Cols:])
		stored.StoreRow(row, coder.Codes, coder.Numbers)
	}
	return stored
}
