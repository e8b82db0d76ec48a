package check

import (
	"cmp"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
)

// products adds, for a scheme, a row that is longer than the rounding kernel holds.
func (s *denseSuite) products() []denseProduct {
	products := denseProducts(s.kernels.Heights())
	if s.scaled.RoundsInputs() {
		products = append(products, denseProduct{denseSizes: denseSizes{1, 4, 20488}, scaled: true})
	}
	return products
}

// tolerance is that of the sizes, but FP8 tensor cores round their sums to 14 bits after every 32 terms.
func (s *denseSuite) tolerance(p denseSizes) float64 {
	if s.scaled == model.FP8 {
		return float64(max(p.inputs, 256)) / 32 * 0x1p-13
	}
	return p.tolerance()
}

// scaledLevel is what a code stands for.
func scaledLevel(code byte, dtype model.DType) float64 {
	if dtype == model.Int8 {
		return float64(int8(code))
	}
	return float64(e4m3Levels[code])
}

// drawScaled returns a matrix of any codes but NaN, and the weights that a kernel takes them for.
func (c *testCase) drawScaled(rows, cols int, dtype model.DType, input float32) (model.Matrix, [][]float64) {
	scales := &model.Scales{BlockRows: 1, BlockCols: cols, Across: 1, Input: input}
	if dtype == model.BlockFP8 {
		scales = &model.Scales{BlockRows: 24, BlockCols: 128, Across: intmath.CeilDiv(cols, 128)}
	}
	for range (rows/scales.BlockRows + 1) * scales.Across {
		// With 12 bits, a scale fills both of its halves, and a weight is rounded once.
		scales.Values = append(scales.Values, float32(math.Ldexp(float64(2048+c.random.IntN(2048)), -17-math.Ilogb(float64(cols))/2)))
	}
	m, weights := model.Matrix{Rows: rows, Cols: cols, DType: dtype, Scales: scales}, make([][]float64, rows)
	for row := range rows {
		for col := range cols {
			code := byte(c.random.IntN(256))
			if dtype != model.Int8 && code&0x7f == 0x7f {
				code--
			}
			w := scaledLevel(code, dtype) * float64(scales.Values[row/scales.BlockRows*scales.Across+col/scales.BlockCols])
			if dtype == model.BlockFP8 {
				w = roundTo(w, model.BF16)
			}
			m.Data, weights[row] = append(m.Data, code), append(weights[row], w)
		}
	}
	return m, weights
}

// scaledMatrix is matrix for a scheme. Products with a bias get a static scale, which clips a few activations.
func (s *denseSuite) scaledMatrix(c *testCase, p denseProduct) (dense.Matrix, [][]float64) {
	var input float32
	if p.biased && s.scaled.RoundsInputs() {
		input = 2 / s.scaled.Reach()
	}
	cut := p.outputs / 2
	first, upper := c.drawScaled(cut, p.inputs, s.scaled, input/2)
	second, lower := c.drawScaled(p.outputs-cut, p.inputs, s.scaled, input)
	source, w := dense.Stack(first, second), append(upper, lower...) //nolint:gocritic // upper is not changed
	if p.epilogue == dense.Gate {
		source, w = dense.Interleave(first, second), nil
		for i := range cut {
			w = append(w, upper[i], lower[i])
		}
	}
	m := c.weights(source, s.bits)
	return m, append(w, c.gaussian(m.Outputs-len(w), p.inputs, 0, model.F32)...)
}

// taken returns the activations that a product multiplies by: x over its norms, and rounded if the weights ask for that.
// Near a tie either neighbour is right, so it judges the kernel's own codes, and then goes on with those.
func (s *denseSuite) taken(c *testCase, p *dense.Product, x [][]float64, norms []float64) [][]float64 {
	x = dividedRows(x, norms)
	if !s.scaled.RoundsInputs() {
		return x
	}
	out := c.output(int(dense.RoundedBytes(p.Rows, p.Weights.Inputs)))
	p.Rounded = out.Ptr
	c.do(func() error {
		_, err := s.kernels.Round(*p)
		return err
	})
	data := c.read(out)
	c.do(func() error { return c.dev.Fill(out.Ptr, int64(out.size), poison) })
	r, rounded := roundedRows{data: data, rows: p.Rows, inputs: p.Weights.Inputs, dtype: s.scaled, static: float64(p.Weights.InputScale)}, make([][]float64, p.Rows)
	for row := range rounded {
		rounded[row] = r.judge(c, row, x[row])
	}
	return rounded
}

// roundedRows is what the rounding kernel wrote.
type roundedRows struct {
	data         []byte
	rows, inputs int
	dtype        model.DType
	// static is the scale unless it is zero. noise is how far the kernel's values may be from the exact ones, over a row's largest.
	static, noise float64
}

// judge wants the scheme's scale, and for each value a level that is as near as any. It returns what the codes stand for.
func (r *roundedRows) judge(c *testCase, row int, x []float64) (rounded []float64) {
	stride := intmath.RoundUp(r.inputs, 16)
	factor := decodeFloats(r.data[r.rows*stride+4*row:][:4], model.F32)[0]
	largest, reach := max(slices.Max(x), -slices.Min(x)), map[model.DType]float64{model.Int8: 127.5, model.FP8: 448}[r.dtype]
	scale, slack := cmp.Or(r.static, largest/reach, factor), 64*roundoffF32+r.noise
	c.judge(row, math.Abs(factor/scale-1), slack)
	for i, code := range r.data[row*stride:][:stride] {
		var want float64
		if i < len(x) {
			want, rounded = max(-2*reach, min(x[i]/factor, 2*reach)), append(rounded, scaledLevel(code, r.dtype)*factor)
		}
		nearest := max(-128, min(math.RoundToEven(want), 127))
		if r.dtype == model.FP8 {
			nearest = float64(e4m3Levels[nearestE4M3(want)])
		}
		excess, size := math.Abs(scaledLevel(code, r.dtype)-want)-math.Abs(nearest-want), max(math.Abs(want), 0x1p-9)
		if r.noise > 0 {
			size = max(size, largest/factor)
		}
		c.judge(row, excess/size, 2*slack)
	}
	return rounded
}
