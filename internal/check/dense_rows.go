package check

import (
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// embeddings looks up every token, so it also pins the order and the rounding of an upload.
func (s *denseSuite) embeddings() {
	for _, shape := range []struct {
		vocab, hidden int
		dtype         model.DType
	}{{1, 8, model.BF16}, {67, 72, model.F32}, {33, 576, model.F16}, {37, 1088, model.BF16}} {
		title := fmt.Sprintf("%d tokens of %d channels", shape.vocab, shape.hidden)
		s.run(title, []string{s.roles["embed"]}, func(c *testCase) {
			values := c.gaussian(shape.vocab, shape.hidden, 1, shape.dtype)
			table := c.weights(dense.Stack(encodeFloats(values, shape.dtype)), dense.Wide)
			order := c.random.Perm(shape.vocab)
			tokens, drawn := slices.Clone(order), []int{-1, -1, -1, order[0], -1, -1}
			tokens[0] = -2
			out, next := c.output(4*shape.vocab*shape.hidden), c.startNorm(len(order), shape.hidden)
			lookup := dense.Embedding{
				Out: out.Ptr, Table: table, Tokens: c.indices(tokens), Drawn: c.indices(drawn), DrawnBytes: 12, Rows: len(order), Next: next.Normed,
				Scale: float32(shape.vocab),
			}
			c.do(func() error { return s.kernels.Embed(lookup) })

			want := make([][]float64, len(order))
			for row, token := range order {
				for _, x := range values[token] {
					want[row] = append(want[row], float64(shape.vocab)*roundTo(x, model.BF16))
				}
			}
			c.compare(c.readFloats(out, model.F32), want, 0)
			next.compare(c, want, 16*roundoffF32)
			out = c.output(out.size)
			lookup.Out, lookup.Next = out.Ptr, dense.Normed{}
			c.do(func() error { return s.kernels.Embed(lookup) })
			c.compare(c.readFloats(out, model.F32), want, 0)
		})
	}
}

func (s *denseSuite) norms() {
	for _, hidden := range []int{8, 576, 4096, 8200} {
		for _, picks := range [][]int{nil, {3, 0, 3}} {
			title := fmt.Sprintf("%d channels, picking %v", hidden, picks)
			s.run(title, []string{s.roles["norm"]}, func(c *testCase) { s.norm(c, hidden, picks) })
		}
	}
}

func (s *denseSuite) norm(c *testCase, hidden int, picks []int) {
	// The last row is so small that eps matters.
	x := append(c.activations(3, hidden, model.F32), c.gaussian(1, hidden, math.Sqrt(normEps), model.F32)...)
	gains, weights := c.gains(hidden)

	rows, picked := []int{0, 1, 2, 3}, kernel.Ptr(0)
	if picks != nil {
		rows, picked = picks, c.indices(picks)
	}
	source, out := c.floats(x, model.F32), c.output(2*len(rows)*hidden)
	c.do(func() error { return s.kernels.Norm(out.Ptr, source, gains, normEps, picked, len(rows)) })

	want := make([][]float64, len(rows))
	for i, row := range rows {
		want[i] = rmsNormed(x[row], weights)
	}
	c.compare(c.readFloats(out, model.BF16), want, roundoffBF16+64*roundoffF32)
}

func (c *testCase) gains(channels int) (dense.Gains, []float64) {
	weights := c.gaussian(1, channels, 1, model.F16)
	gains := dense.Gains{Data: c.alloc(4 * int64(channels)), Channels: channels}
	c.do(func() error { return dense.NewUploader(c.dev, 0).Gains(gains.Data, encodeFloats(weights, model.F16)) })
	return gains, weights[0]
}

// denseNorm is where a kernel leaves the first half of a norm.
type denseNorm struct {
	dense.Normed
	values, squares guarded
	weights         []float64
}

func (c *testCase) startNorm(rows, channels int) *denseNorm {
	n := &denseNorm{values: c.output(2 * rows * channels), squares: c.output(int(dense.SquaresBytes(rows, channels)))}
	n.Values, n.Squares = n.values.Ptr, n.squares.Ptr
	n.Gains, n.weights = c.gains(channels)
	c.do(func() error { return c.dev.Fill(n.Squares, int64(n.squares.size), 0) })
	return n
}

// compare takes the residual stream, which the kernel has right within the tolerance.
func (n *denseNorm) compare(c *testCase, stream [][]float64, tolerance float64) {
	values, squares := make([][]float64, len(stream)), make([][]float64, len(stream))
	for row, x := range stream {
		for i, gain := range n.weights {
			values[row] = append(values[row], x[i]*gain)
		}
		squares[row] = make([]float64, n.squares.size/4/len(stream))
		copy(squares[row], panelSquares(x))
	}
	c.compare(c.readFloats(n.values, model.BF16), values, roundoffBF16+2*tolerance)
	c.compare(c.readFloats(n.squares, model.F32), squares, 2*tolerance)
}

// panelSquares returns the sum of squares of every 32 channels.
func panelSquares(x []float64) (squares []float64) {
	for part := range slices.Chunk(x, 32) {
		squares = append(squares, inner(part, part))
	}
	return squares
}
