package check

import (
	"fmt"
	"math"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
)

// denseProduct is the sizes of a matmul. A gate has two matrices of half the outputs.
type denseProduct struct{ rows, outputs, inputs int }

// denseProducts returns sizes on both sides of the edges of tiles of these heights.
func denseProducts(heights []int) []denseProduct {
	// The first is long enough to be split even at one row.
	products := []denseProduct{{1, 6, 16456}}
	lowest := 1
	for _, height := range heights {
		products = append(products,
			denseProduct{lowest, 2, 8},        // less than one of everything
			denseProduct{height, 128, 64},     // whole tiles
			denseProduct{height - 1, 165, 72}, // ragged in every direction
			denseProduct{lowest + 2, 37, 456}, // more slabs than stages
			denseProduct{lowest, 34, 1608},    // more slabs than warps, or unequal splits
		)
		lowest = height + 1
	}
	return append(products, denseProduct{lowest, 40, 1096}, denseProduct{lowest / 2, 36, 3080}, denseProduct{2*lowest + 1, 133, 40})
}

func (s *denseSuite) matmuls(heights []int) {
	for _, p := range denseProducts(heights) {
		for _, e := range []dense.Epilogue{dense.Store, dense.Add, dense.Gate} {
			// Only the sizes of a matrix decide which kernels run.
			sizes := model.Matrix{Rows: p.outputs, Cols: p.inputs}
			source := dense.Stack(sizes)
			if e == dense.Gate {
				sizes.Rows /= 2
				source = dense.Interleave(sizes, sizes)
			}
			product := dense.Product{Weights: source.At(0), Rows: p.rows, Epilogue: e}
			title := fmt.Sprintf("%s of %d rows, %d outputs, %d inputs", e, p.rows, p.outputs, p.inputs)
			s.run(title, []string{s.kernels.LastKernel(product)}, func(c *denseCase) {
				if e == dense.Gate {
					s.gate(c, p)
				} else {
					s.linear(c, p, e)
				}
			})
		}
	}
}

// tolerance allows a rounding for each term. Short sums get more, since a row
// with few outputs may be small by cancellation.
func (p denseProduct) tolerance() float64 { return float64(max(p.inputs, 256)) * denseF32Rounding }

func (p denseProduct) draw(c *denseCase) (x, weights [][]float64) {
	return c.activations(p.rows, p.inputs, model.BF16), c.gaussian(p.outputs, p.inputs, 2/math.Sqrt(float64(p.inputs)), model.BF16)
}

func (s *denseSuite) multiply(c *denseCase, out denseOutput, x [][]float64, weights dense.Matrix, e dense.Epilogue) []byte {
	product := dense.Product{Out: out.Ptr, X: c.input(denseEncode(x, model.BF16).Data), Weights: weights, Rows: len(x), Epilogue: e}
	scratch := c.output(int(s.kernels.MatmulScratchBytes()))
	c.do(func() error { return s.kernels.Matmul(product, scratch.Ptr) })
	c.read(scratch)
	return c.read(out)
}

func (s *denseSuite) linear(c *denseCase, p denseProduct, e dense.Epilogue) {
	x, w := p.draw(c)
	cut := (p.outputs + 2) / 3
	weights := c.weights(dense.Stack(denseEncode(w[:cut], model.BF16), denseEncode(w[cut:], model.F32)))
	out := c.output(4 * p.rows * weights.Outputs)
	want := c.gaussian(p.rows, weights.Outputs, 0, model.F32)
	if e == dense.Add {
		want = c.gaussian(p.rows, weights.Outputs, 1, model.F32)
		c.do(func() error { return c.dev.Write(out.Ptr, denseEncode(want, model.F32).Data) })
	}
	for row := range want {
		for i := range w {
			want[row][i] += denseDot(x[row], w[i])
		}
	}
	c.compare(denseDecode(s.multiply(c, out, x, weights, e), model.F32), want, p.tolerance())
}

func (s *denseSuite) gate(c *denseCase, p denseProduct) {
	x, w := p.draw(c)
	gate, up := w[:p.outputs/2], w[len(w)-p.outputs/2:]
	weights := c.weights(dense.Interleave(denseEncode(gate, model.BF16), denseEncode(up, model.BF16)))
	want := make([][]float64, p.rows)
	for row := range want {
		want[row] = make([]float64, weights.Outputs/2)
		for i := range gate {
			g := denseDot(x[row], gate[i])
			want[row][i] = g / (1 + math.Exp(-g)) * denseDot(x[row], up[i])
		}
	}
	got := s.multiply(c, c.output(p.rows*weights.Outputs), x, weights, dense.Gate)
	c.compare(denseDecode(got, model.BF16), want, denseBF16Rounding+2*p.tolerance())
}

func denseDot(x, y []float64) float64 {
	var sum float64
	for i := range x {
		sum += x[i] * y[i]
	}
	return sum
}
