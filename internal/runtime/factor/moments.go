package factor

import (
	"slices"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/vec"
)

const (
	// momentTokens are summed at a time, so that a band of channels stays in the cache.
	momentTokens = 512
	// damping, as a share of the median channel's energy, stands for inputs that the text did not show.
	damping = 0.01
)

// moments returns the mean of x·xᵀ over the rows x of inputs, damped.
func moments(inputs blas32.General) matrix {
	c := newMatrix(inputs.Cols, inputs.Cols)
	for first := 0; first < inputs.Rows; first += momentTokens {
		some := inputs
		some.Rows, some.Data = min(momentTokens, inputs.Rows-first), inputs.Data[first*inputs.Stride:]
		addLowerGram(c, transpose(some), 1/float32(inputs.Rows))
	}
	for i := range c.rows {
		for j, v := range c.row(i)[:i] {
			c.data[j*c.cols+i] = v
		}
	}
	// The mean would be that of a few channels, which some layers have thousands of times the size of the rest.
	median := slices.Sorted(slices.Values(c.diagonal()))[c.rows/2]
	for i := range c.rows {
		c.row(i)[i] += damping * median
	}
	return c
}

// addLowerGram adds scale·a·aᵀ to the lower triangle of c.
func addLowerGram(c, a matrix, scale float32) {
	inBands(a.rows, func(first, count int) {
		sums := newMatrix(a.rows-first, count)
		project(vec.Grid{Data: sums.data, Stride: count}, a.band(first, sums.rows), a.band(first, count))
		for i := range sums.rows {
			blas32.Axpy(scale, vector(sums.row(i)), vector(c.row(first + i)[first:][:count]))
		}
	})
}

func (m matrix) diagonal() []float32 {
	d := make([]float32, m.rows)
	for i := range d {
		d[i] = m.row(i)[i]
	}
	return d
}
