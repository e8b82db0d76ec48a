package codec

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// negligible is the share of the largest token's squared length below which a
// remainder is rounding noise. A row made of that would not be orthogonal to
// those before it, so their coefficients would be counted twice.
const negligible = 0x1p-60

// fitBasis writes the rows of a page's basis. It projects them out before they
// are rounded, which keeps them orthogonal when the tokens are nearly alike.
func (c *Codec) fitBasis(basis []byte, y []float32, s *Scratch) {
	dim := c.headDim
	remainders, row, rounded := s.remainders[:len(y)], s.row[:dim], s.levels[:dim]
	for i, v := range y {
		remainders[i] = float64(v)
	}
	clear(basis[:2*c.stored*dim])
	_, whole := longest(remainders, dim)
	for r := range c.stored {
		pivot, squares := longest(remainders, dim)
		if squares <= negligible*whole {
			return
		}
		inverse := math.Sqrt(float64(dim) / squares)
		for d, v := range pivot {
			row[d], rounded[d] = v*inverse, float32(v*inverse)
		}
		putFloats(basis[2*r*dim:], kernel.F16, rounded)
		for token := range slices.Chunk(remainders, dim) {
			coefficient := inner(token, row) / float64(dim)
			for d, v := range row {
				token[d] -= coefficient * v
			}
		}
	}
}

// longest returns the first of the longest rows, and its squared length.
func longest(rows []float64, dim int) (best []float64, squares float64) {
	for row := range slices.Chunk(rows, dim) {
		if own := inner(row, row); own > squares {
			best, squares = row, own
		}
	}
	return best, squares
}

func inner(a, b []float64) float64 {
	var s0, s1, s2, s3 float64
	b = b[:len(a)]
	for i := 0; i < len(a)-3; i += 4 {
		s0, s1, s2, s3 = s0+a[i]*b[i], s1+a[i+1]*b[i+1], s2+a[i+2]*b[i+2], s3+a[i+3]*b[i+3]
	}
	return (s0 + s1) + (s2 + s3)
}

// project writes each token's coefficients in the stored basis.
func (c *Codec) project(coefficients vec.Grid, basis []byte, y []float32, s *Scratch) {
	rows := vec.Matrix{Rows: c.stored, Cols: c.headDim, DType: vec.F16, Data: basis}
	s.ops.Project(coefficients, vec.Grid{Data: y, Stride: c.headDim}, c.pageTokens, rows)
	all := coefficients.Data[:c.pageTokens*c.stored]
	for i := range all {
		all[i] /= float32(c.headDim)
	}
	Round(kernel.F16, all)
}

// combine writes the block of tokens that has these coefficients.
func (c *Codec) combine(dst, coefficients vec.Grid, basis []byte, s *Scratch) {
	for token := range vec.Block {
		clear(dst.Row(token, c.headDim))
	}
	s.panel = vec.Panel{Data: basis, DType: vec.F16, Depth: c.stored, Width: c.headDim}
	s.ops.Accumulate(dst, coefficients, vec.Block, &s.panel)
}
