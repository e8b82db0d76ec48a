package check

import (
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
)

type mixCase struct {
	width, runs, spare                         int
	inPlace, add, normed, gained, starts, half bool
}

func (s *denseSuite) mixes() {
	for _, m := range []mixCase{
		{width: 8, runs: 1, add: true, starts: true},
		{width: 200, runs: 1, add: true, normed: true, gained: true, starts: true, half: true},
		{width: 4104, runs: 1, add: true, normed: true, gained: true, starts: true},
		{width: 48, runs: 3, spare: 12, inPlace: true, normed: true},
		{width: 36, runs: 2, normed: true, gained: true, half: true},
	} {
		s.run(fmt.Sprintf("%+v", m), []string{s.roles["mix"]}, func(c *testCase) { s.mix(c, m) })
	}
	s.run("a norm in two parts", []string{s.roles["mix"]}, s.mixInParts)
}

// mixInParts norms each half of some rows by the mean squares of both.
func (s *denseSuite) mixInParts(c *testCase) {
	const rows, width, parts = 3, 200, 2
	x, out := c.activations(rows, parts*width, model.F32), c.output(4*rows*parts*width)
	c.start(out, x)
	half := func(part int) dense.Mix {
		at := out.Add(int64(4 * part * width))
		return dense.Mix{Out: at, X: at, Rows: rows, Width: width, Stride: parts * width}
	}
	sums := [][]float64{make([]float64, rows)}
	for part := range parts {
		mix, means, want := half(part), c.output(4*rows), make([]float64, rows)
		for row := range x {
			run := x[row][part*width:][:width]
			want[row] = inner(run, run) / width
			sums[0][row] += want[row]
		}
		mix.Means = means.Ptr
		c.do(func() error { return s.kernels.Mix(mix) })
		c.compare(c.readFloats(means, model.F32), [][]float64{want}, 64*roundoffF32)
	}
	for part := range parts {
		mix := half(part)
		mix.Means, mix.Parts, mix.Eps = c.floats(sums, model.F32), parts, normEps
		c.do(func() error { return s.kernels.Mix(mix) })
	}
	for row := range x {
		x[row] = rmsNormed(x[row], nil)
	}
	c.compare(c.readFloats(out, model.F32), x, 64*roundoffF32)
}

func (s *denseSuite) mix(c *testCase, m mixCase) {
	const rows = 3
	stride, scale := m.width*m.runs+m.spare, float32(1)
	x, want := c.activations(rows, stride, model.F32), c.gaussian(rows, stride, 1, model.F32)
	out := c.output(4 * rows * stride)
	mix := dense.Mix{Out: out.Ptr, X: c.floats(x, model.F32), Rows: rows, Width: m.width, Runs: m.runs, Stride: stride, Add: m.add}
	if m.inPlace {
		mix.X, want = out.Ptr, x
	}
	c.start(out, want)
	weights := slices.Repeat([]float64{1}, m.width)
	if m.gained {
		var gains dense.Gains
		gains, weights = c.gains(m.width)
		mix.Gains = gains.Data
	}
	if m.normed {
		mix.Eps = normEps
	}
	if m.half {
		scale, mix.Scale = 0.5, &scale
	}
	for row := range want {
		for first := 0; first < m.runs*m.width; first += m.width {
			run, y := x[row][first:][:m.width], want[row][first:]
			if m.normed {
				run = rmsNormed(run, weights)
			}
			for i, term := range run {
				if m.add {
					term += y[i]
				}
				y[i] = term * float64(scale)
			}
		}
	}
	var next *denseNorm
	if m.starts {
		next = c.startNorm(rows, m.width)
		mix.Next = next.Normed
	}
	c.do(func() error { return s.kernels.Mix(mix) })
	c.compare(c.readFloats(out, model.F32), want, 64*roundoffF32)
	if m.starts {
		next.compare(c, want, 64*roundoffF32)
	}
}

// rmsNormed takes nil for gains of one.
func rmsNormed(x, gains []float64) []float64 {
	y, rms := slices.Clone(x), math.Sqrt(inner(x, x)/float64(len(x))+normEps)
	for i := range y {
		if y[i] /= rms; gains != nil {
			y[i] *= gains[i]
		}
	}
	return y
}

func activated(x float64, gelu bool) float64 {
	if gelu {
		return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
	}
	return x / (1 + math.Exp(-x))
}

func (s *denseSuite) pointwise() {
	const rows, width, limit = 3, 520, 3
	s.run("a cap", []string{s.roles["cap"]}, func(c *testCase) {
		x, out := c.activations(rows, width, model.F32), c.output(4*rows*width)
		c.start(out, x)
		c.do(func() error { return s.kernels.CapLogits(out.Ptr, rows, width, limit) })
		for _, row := range x {
			for i := range row {
				row[i] = limit * math.Tanh(row[i]/limit)
			}
		}
		c.compare(c.readFloats(out, model.F32), x, 64*roundoffF32)
	})
	for _, gelu := range []bool{false, true} {
		s.run(fmt.Sprint("GELU ", gelu), []string{s.roles["gate"]}, func(c *testCase) {
			x, inputs, out := c.activations(rows, width, model.F32), c.gaussian(rows, 2*width, 1, model.F32), c.output(2*rows*width)
			gating := dense.Gating{
				Out: out.Ptr, Gates: c.floats(x, model.F32), Inputs: c.floats(inputs, model.F32),
				Rows: rows, Width: width, InputStride: 2 * width, GELU: gelu,
			}
			c.do(func() error { return s.kernels.GateInputs(gating) })
			for row := range x {
				for i := range width {
					x[row][i] = activated(x[row][i], gelu) * inputs[row][i]
				}
			}
			c.compare(c.readFloats(out, model.BF16), x, roundoffBF16+64*roundoffF32)
		})
	}
}
