package dense

import (
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// Matrix is a weight matrix on the device, in panels of slabs.
type Matrix struct {
	Data kernel.Ptr
	// Outputs and Inputs are the row lengths of a product's result and of its
	// activations. They include padding, whose weights are zero.
	Outputs, Inputs int
	// Bits is the width of a stored weight, as in kernel.Decoder.
	Bits int
	// Scaled is the type of a checkpoint's own 8-bit codes, or zero. InputScale is as vec.Scales.Input.
	Scaled     model.DType
	InputScale float32
}

// Bytes returns the size of the matrix on the device.
func (m Matrix) Bytes() int64 {
	if m.Scaled.RoundsInputs() {
		return int64(m.panels()) * int64(m.panelBytes()+4*panelOutputs)
	}
	return int64(m.panels()) * int64(m.panelBytes())
}

func (m Matrix) panels() int { return intmath.CeilDiv(m.Outputs, panelOutputs) }

func (m Matrix) slabs() int {
	if m.Scaled.RoundsInputs() {
		return intmath.CeilDiv(m.Inputs, 2*slabInputs)
	}
	return intmath.CeilDiv(m.Inputs, slabInputs)
}

func (m Matrix) slabBytes() int {
	switch {
	case m.Scaled.RoundsInputs():
		return slabBytes(Wide)
	case m.Scaled != 0:
		return codeBytes(8) + blockNumbersBytes
	}
	return slabBytes(m.Bits)
}

func (m Matrix) panelBytes() int { return m.slabs() * m.slabBytes() }

// Gains is a norm's weights on the device, as f32.
type Gains struct {
	Data     kernel.Ptr
	Channels int
}

// Bytes returns the size of the gains on the device.
func (g Gains) Bytes() int64 { return 4 * int64(g.Channels) }

// Source is the rows of one or more of a checkpoint's matrices, joined into one.
type Source struct {
	outputs, inputs int
	// row returns an output's weights. It has no data for padding, nor in a matrix that a train replaces.
	row        func(output int) model.Matrix
	scaled     model.DType
	inputScale float32
}

// At returns the matrix that the source becomes at an address, with weights of so many bits unless it is scaled.
func (s Source) At(data kernel.Ptr, bits int) Matrix {
	if s.scaled != 0 {
		bits = 8
	}
	return Matrix{Data: data, Outputs: s.outputs, Inputs: Padded(s.inputs), Bits: bits, Scaled: s.scaled, InputScale: s.inputScale}
}

// Stack joins matrices of equal width, one below the other.
func Stack(parts ...model.Matrix) Source {
	rows := 0
	for _, part := range parts {
		rows += part.Rows
	}
	return Source{outputs: intmath.RoundUp(rows, quadOutputs), inputs: parts[0].Cols, row: func(output int) model.Matrix {
		for _, part := range parts {
			if output < part.Rows {
				return rowOf(part, output)
			}
			output -= part.Rows
		}
		return model.Matrix{}
	}}.scaledAs(parts...)
}

// Interleave puts each row of up after the same row of gate, for the Gate
// epilogue. Its results are padded to a length that the next matmul can take.
func Interleave(gate, up model.Matrix) Source {
	return Source{outputs: 2 * Padded(gate.Rows), inputs: gate.Cols, row: func(output int) model.Matrix {
		switch {
		case output/2 >= gate.Rows:
			return model.Matrix{}
		case output%2 == 0:
			return rowOf(gate, output/2)
		}
		return rowOf(up, output/2)
	}}.scaledAs(gate, up)
}

func rowOf(m model.Matrix, row int) model.Matrix {
	if len(m.Data) == 0 {
		return model.Matrix{}
	}
	return m.Band(row, 1)
}
