package check

import (
	"fmt"
	"math"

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
		s.run(title, []string{s.roles["embed"]}, func(c *denseCase) {
			values := c.gaussian(shape.vocab, shape.hidden, 1, shape.dtype)
			table := c.weights(dense.Stack(denseEncode(values, shape.dtype)))
			order := c.random.Perm(shape.vocab)
			tokens, out := c.indices(order), c.output(4*shape.vocab*shape.hidden)
			c.do(func() error { return s.kernels.Embed(out.Ptr, table, tokens, len(order)) })

			want := make([][]float64, len(order))
			for row, token := range order {
				for _, x := range values[token] {
					want[row] = append(want[row], denseRound(x, model.BF16))
				}
			}
			c.compare(denseDecode(c.read(out), model.F32), want, 0)
		})
	}
}

func (s *denseSuite) norms() {
	for _, hidden := range []int{8, 576, 4096, 8200} {
		for _, picks := range [][]int{nil, {3, 0, 3}} {
			title := fmt.Sprintf("%d channels, picking %v", hidden, picks)
			s.run(title, []string{s.roles["norm"]}, func(c *denseCase) { s.norm(c, hidden, picks) })
		}
	}
}

func (s *denseSuite) norm(c *denseCase, hidden int, picks []int) {
	const eps = 1e-5
	// The last row is so small that eps matters.
	x := append(c.activations(3, hidden, model.F32), c.gaussian(1, hidden, math.Sqrt(eps), model.F32)...)
	weights := c.gaussian(1, hidden, 1, model.F16)
	gains := dense.Gains{Data: c.alloc(4 * int64(hidden)), Channels: hidden}
	c.do(func() error { return dense.NewUploader(c.dev, 0).Gains(gains.Data, denseEncode(weights, model.F16)) })

	rows, picked := []int{0, 1, 2, 3}, kernel.Ptr(0)
	if picks != nil {
		rows, picked = picks, c.indices(picks)
	}
	source, out := c.input(denseEncode(x, model.F32).Data), c.output(2*len(rows)*hidden)
	c.do(func() error { return s.kernels.Norm(out.Ptr, source, gains, eps, picked, len(rows)) })

	want := make([][]float64, len(rows))
	for i, row := range rows {
		rms := math.Sqrt(denseDot(x[row], x[row])/float64(hidden) + eps)
		for channel, gain := range weights[0] {
			want[i] = append(want[i], x[row][channel]/rms*gain)
		}
	}
	c.compare(denseDecode(c.read(out), model.BF16), want, denseBF16Rounding+64*denseF32Rounding)
}
