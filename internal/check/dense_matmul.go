package check

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// denseSizes is the sizes of a matmul. A gate has two matrices of half the outputs.
type denseSizes struct{ rows, outputs, inputs int }

// denseProduct is a matmul with what is fused into it: a bias, the end of a norm, and the start of one.
type denseProduct struct {
	denseSizes
	epilogue               dense.Epilogue
	biased, scaled, normed bool
}

// denseProducts returns sizes on both sides of the edges of tiles of these heights, with every epilogue.
func denseProducts(heights []int) (products []denseProduct) {
	var sizes []denseSizes
	lowest := 1
	for _, height := range heights {
		sizes = append(sizes,
			denseSizes{lowest, 2, 8},        // less than one of everything
			denseSizes{height, 256, 64},     // whole tiles
			denseSizes{height - 1, 293, 72}, // ragged in every direction, and more panels than blocks
			denseSizes{lowest + 2, 37, 456}, // more slabs than stages
			denseSizes{lowest, 34, 1608},    // more slabs than warps, or unequal splits
		)
		lowest = height + 1
	}
	sizes = append(sizes, denseSizes{1, 230, 4168}, denseSizes{2*lowest + 1, 530, 136}, denseSizes{13 * lowest, 260, 8})
	for i, s := range sizes {
		kinds := []denseProduct{
			{s, dense.Store, i%2 == 0, i%3 != 0, false},
			{s, dense.Add, i%2 == 1, false, i%3 != 1},
			{s, dense.Gate, i%2 == 0, i%3 != 2, false},
		}
		if large := s.rows*s.outputs*s.inputs > 1<<21; large {
			kinds = kinds[(i+1)%len(kinds):][:1]
		}
		products = append(products, kinds...)
	}
	return products
}

// matmuls checks the tiles that have no result yet.
func (s *denseSuite) matmuls() {
	checked := maps.Clone(s.results)
	for _, p := range s.products() {
		// Only the sizes of a matrix decide which kernels run.
		sizes := model.Matrix{Rows: p.outputs, Cols: p.inputs, DType: s.scaled, Scales: &model.Scales{}}
		source := dense.Stack(sizes)
		if p.epilogue == dense.Gate {
			sizes.Rows /= 2
			source = dense.Interleave(sizes, sizes)
		}
		launched := s.kernels.Launched(dense.Product{Weights: source.At(0, s.bits), Rows: p.rows})
		if !checked.has(launched[0]) {
			s.run(fmt.Sprintf("%+v", p), launched, func(c *testCase) { s.matmul(c, p) })
		}
	}
	for _, height := range s.kernels.Heights() {
		s.adaptedMatmuls(height-1, checked)
	}
}

// tolerance allows a rounding for each term. Short sums get more, since a row
// with few outputs may be small by cancellation.
func (p denseSizes) tolerance() float64 { return float64(max(p.inputs, 256)) * roundoffF32 }

// drawWeights returns weights that a format of so many bits holds exactly.
func (c *testCase) drawWeights(rows, cols, bits int) [][]float64 {
	deviation := 2 / math.Sqrt(float64(cols))
	weights := c.gaussian(rows, cols, deviation, model.BF16)
	if bits == dense.Wide {
		return weights
	}
	levels := 1 << bits
	for _, row := range weights {
		for group := range slices.Chunk(row, kernel.GroupChannels) {
			scale := math.Ldexp(float64(4+c.random.IntN(4)), math.Ilogb(deviation)-bits)
			offset, lowest := scale*float64(c.random.IntN(17)-8), c.random.IntN(len(group))
			for i := range group {
				code := c.random.IntN(levels)
				if end := (i + len(group) - lowest) % len(group); end < 2 {
					code = end * (levels - 1)
				}
				group[i] = scale*float64(code-levels/2) + offset
			}
		}
	}
	return weights
}

// matrix uploads weights, and returns them too: by output, padded, and rounded as a kernel does.
func (s *denseSuite) matrix(c *testCase, p denseProduct) (dense.Matrix, [][]float64) {
	if s.scaled != 0 {
		return s.scaledMatrix(c, p)
	}
	w := c.drawWeights(p.outputs, p.inputs, s.bits)
	cut := (p.outputs + 2) / 3
	source := dense.Stack(encodeFloats(w[:cut], model.F32), encodeFloats(w[cut:], model.F32))
	if s.bits == dense.Wide {
		source = dense.Stack(encodeFloats(w[:cut], model.BF16), encodeFloats(w[cut:], model.F32))
	}
	if p.epilogue == dense.Gate {
		gate, up := w[:p.outputs/2], w[len(w)-p.outputs/2:]
		source, w = dense.Interleave(encodeFloats(gate, model.F32), encodeFloats(up, model.F32)), nil
		for i := range gate {
			w = append(w, gate[i], up[i])
		}
	}
	m := c.weights(source, s.bits)
	rounded := c.gaussian(m.Outputs, p.inputs, 0, model.F32)
	for output, row := range w {
		for i, x := range row {
			rounded[output][i] = roundTo(x, model.BF16)
		}
	}
	return m, rounded
}

func (s *denseSuite) matmul(c *testCase, p denseProduct) {
	x := c.activations(p.rows, p.inputs, model.BF16)
	weights, w := s.matrix(c, p)
	product := dense.Product{X: c.floats(x, model.BF16), Weights: weights, Rows: p.rows, Epilogue: p.epilogue, GELU: p.inputs%3 == 0, Eps: normEps}
	var norms []float64
	if p.scaled {
		product.Squares, norms = c.drawSquares(x)
	}
	want := make([][]float64, p.rows)
	for row, taken := range s.taken(c, &product, x, norms) {
		for _, weights := range w {
			want[row] = append(want[row], inner(taken, weights))
		}
	}
	if p.biased {
		bias := c.gaussian(1, len(w), 1, model.F32)
		product.Bias = c.floats(bias, model.F32)
		addRows(want, slices.Repeat(bias, p.rows))
	}
	if p.epilogue == dense.Gate && p.biased != p.scaled {
		addend := c.gaussian(p.rows, len(w), 1, model.F32)
		product.Addend = c.floats(addend, model.F32)
		addRows(want, addend)
	}
	dtype, tolerance, size := model.F32, s.tolerance(p.denseSizes), 4*p.rows*len(w)
	if p.epilogue == dense.Gate {
		want, dtype, tolerance, size = gatedRows(want, product.GELU), model.BF16, roundoffBF16+2*tolerance, size/4
	}
	out := c.output(size)
	if product.Out = out.Ptr; p.epilogue == dense.Add {
		earlier := c.gaussian(p.rows, len(w), 1, model.F32)
		c.start(out, earlier)
		addRows(want, earlier)
	}
	var next *denseNorm
	if p.normed {
		next = c.startNorm(p.rows, len(w))
		product.Next = next.Normed
	}

	scratch := c.output(int(s.kernels.MatmulScratchBytes()))
	c.do(func() error { return s.kernels.Matmul(product, scratch.Ptr) })
	c.read(scratch)
	c.compare(c.readFloats(out, dtype), want, tolerance)
	if p.normed {
		next.compare(c, want, tolerance)
	}
}

// scaleRows makes up squares of the size of x, divides the sums by their root mean, and uploads them.
func (c *testCase) scaleRows(sums, x [][]float64) kernel.Ptr {
	squares, norms := c.drawSquares(x)
	for row, divided := range dividedRows(sums, norms) {
		copy(sums[row], divided)
	}
	return squares
}

// dividedRows divides each row by its norm, unless those are nil.
func dividedRows(rows [][]float64, norms []float64) [][]float64 {
	divided := slices.Clone(rows)
	for row, norm := range norms {
		divided[row] = nil
		for _, x := range rows[row] {
			divided[row] = append(divided[row], x/norm)
		}
	}
	return divided
}

// drawSquares uploads made-up squares of the size of x, and returns each row's root mean too.
func (c *testCase) drawSquares(x [][]float64) (_ kernel.Ptr, norms []float64) {
	inputs := len(x[0])
	squares := c.gaussian(len(x), int(dense.SquaresBytes(1, inputs)/4), 0, model.F32)
	for row := range squares {
		total := 0.0
		for i, part := range panelSquares(x[row]) {
			squares[row][i] = roundTo(part*(1+c.random.Float64()), model.F32)
			total += squares[row][i]
		}
		norms = append(norms, math.Sqrt(total/float64(inputs)+normEps))
	}
	return c.floats(squares, model.F32), norms
}

func addRows(sums, terms [][]float64) {
	for row := range sums {
		for i := range sums[row] {
			sums[row][i] += terms[row][i]
		}
	}
}

func gatedRows(sums [][]float64, gelu bool) [][]float64 {
	gated := make([][]float64, len(sums))
	for row := range sums {
		for pair := range slices.Chunk(sums[row], 2) {
			gated[row] = append(gated[row], activated(pair[0], gelu)*pair[1])
		}
	}
	return gated
}
