package model

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// stack is where an expert's matrix is in a checkpoint that joins a layer's experts into one
// tensor: [experts][parts · rows][columns], or with the last two swapped.
type stack struct {
	name                 string
	experts, part, parts int
}

// stacked returns an expert's matrix from its stack. It copies only one that is stored transposed.
func (l *loader) stacked(t slot) Matrix {
	s, rows, cols := t.stack, t.dims[0], t.dims[1]
	name, dims := l.find(s.name), []int{s.experts, s.parts * rows, cols}
	swapped := []int{s.experts, cols, s.parts * rows}
	// Where both fit, transformers takes the tensor as it is.
	found, _ := l.checkpoint.Tensor(name)
	if found.DType == safetensors.E4M3 || found.DType == safetensors.I8 {
		l.err = fmt.Errorf("tensor %s joins a layer's 8-bit experts, which is not supported; Kerf runs those with a tensor for each matrix", name)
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
		return newMatrix(t.dims, all.DType, transpose(expert[s.part*rows*width:], s.parts*rows, rows, cols, width))
	}
	return newMatrix(t.dims, all.DType, expert[s.part*size:][:size:size])
}

// transpose returns rows × cols elements of a width, from cols runs that are stride elements apart.
func transpose(from []byte, stride, rows, cols, width int) []byte {
	const band = 32 // runs that stay in the cache
	to := make([]byte, rows*cols*width)
	for first := 0; first < cols; first += band {
		for row := range rows {
			for col := first; col < min(first+band, cols); col++ {
				for half := 0; half < width; half += 2 {
					*(*[2]byte)(to[(row*cols+col)*width+half:]) = [2]byte(from[(col*stride+row)*width+half:])
				}
			}
		}
	}
	return to
}
