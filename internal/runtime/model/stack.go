package model

import (
	"fmt"
	"slices"
)

// stack is where an expert's matrix is in a checkpoint that joins a layer's experts into one
// tensor: [experts][parts · rows][columns], or with the last two swapped.
type stack struct {
	name                 string
	experts, part, parts int
}

// stacked returns an expert's matrix from its stack. One that is stored transposed is a view.
func (l *loader) stacked(t slot) Matrix {
	s, rows, cols := t.stack, t.dims[0], t.dims[1]
	name, dims := l.find(s.name), []int{s.experts, s.parts * rows, cols}
	swapped := []int{s.experts, cols, s.parts * rows}
	// Where both fit, transformers takes the tensor as it is.
	found, _ := l.checkpoint.Tensor(name)
	if l.inEightBits(name) {
		l.err = fmt.Errorf("tensor %s joins a layer's 8-bit experts, which is %w; Kerf runs those with a tensor for each matrix", name, errNotSupported)
	}
	transposed := !slices.Equal(found.Shape, dims) && slices.Equal(found.Shape, swapped)
	if transposed {
		dims = swapped
	}
	all := l.floats(name, dims)
	if l.err != nil {
		return Matrix{}
	}
	width := all.DType.Size()
	size := rows * cols * width
	expert := all.Data[t.index*s.parts*size:][:s.parts*size]
	if transposed {
		return newMatrix(dims[1:], all.DType, expert).Transposed().Band(s.part*rows, rows)
	}
	return newMatrix(t.dims, all.DType, expert[s.part*size:][:size:size])
}
