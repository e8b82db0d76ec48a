package dense

import (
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
}

// Bytes returns the size of the matrix on the device.
func (m Matrix) Bytes() int64 { return int64(m.panels()) * int64(m.panelBytes()) }

func (m Matrix) panels() int { return ceilDiv(m.Outputs, panelOutputs) }

func (m Matrix) slabs() int { return ceilDiv(m.Inputs, slabInputs) }

func (m Matrix) panelBytes() int { return m.slabs() * slabBytes(m.Bits) }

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
	row func(output int) model.Matrix
}

// At returns the matrix that the source becomes at an address, with weights of so many bits.
func (s Source) At(data kernel.Ptr, bits int) Matrix {
	return Matrix{Data: data, Outputs: s.outputs, Inputs: Padded(s.inputs), Bits: bits}
}

// Stack joins matrices of equal width, one below the other.
func Stack(parts ...model.Matrix) Source {
	rows := 0
	for _, part := range parts {
		rows += part.Rows
	}
	return Source{roundUp(rows, quadOutputs), parts[0].Cols, func(output int) model.Matrix {
		for _, part := range parts {
			if output < part.Rows {
				return rowOf(part, output)
			}
			output -= part.Rows
		}
		return model.Matrix{}
	}}
}

// Interleave puts each row of up after the same row of gate, for the Gate
// epilogue. Its results are padded to a length that the next matmul can take.
func Interleave(gate, up model.Matrix) Source {
	return Source{2 * Padded(gate.Rows), gate.Cols, func(output int) model.Matrix {
		switch {
		case output/2 >= gate.Rows:
			return model.Matrix{}
		case output%2 == 0:
			return rowOf(gate, output/2)
		}
		return rowOf(up, output/2)
	}}
}

func rowOf(m model.Matrix, row int) model.Matrix {
	if len(m.Data) == 0 {
		return model.Matrix{}
	}
	return m.Band(row, 1)
}
