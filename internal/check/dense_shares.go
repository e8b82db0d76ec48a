package check

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/model"
)

// shareLookups asks for the tokens of a table and those on either side of it, one of each also as a draw in flight.
func (s *denseSuite) shareLookups(shares *dense.Shares) {
	for _, shape := range []struct{ first, count, hidden int }{{0, 1, 8}, {36, 35, 72}, {8, 32, 1096}} {
		title := fmt.Sprintf("%d tokens from %d on, of %d channels", shape.count, shape.first, shape.hidden)
		s.run(title, []string{s.roles["share"]}, func(c *testCase) {
			values := c.gaussian(shape.count, shape.hidden, 1, model.BF16)
			table := c.weights(dense.Stack(encodeFloats(values, model.BF16)), dense.Wide)
			end := shape.first + shape.count
			order, drawn := c.random.Perm(end+2), []int{end - 1, -1, end, -1}
			tokens := slices.Concat(order, []int{-1, -2})
			out := c.output(4 * len(tokens) * shape.hidden)
			lookup := dense.Embedding{Out: out.Ptr, Table: table, Tokens: c.indices(tokens), Drawn: c.indices(drawn), DrawnBytes: 8, Rows: len(tokens), Scale: 3}
			c.do(func() error { return shares.Embed(lookup, shape.first, shape.count) })

			var want [][]float64
			for _, token := range append(order, end-1, end) {
				row := make([]float64, shape.hidden)
				if token >= shape.first && token < end {
					for i, x := range values[token-shape.first] {
						row[i] = 3 * x
					}
				}
				want = append(want, row)
			}
			c.compare(c.readFloats(out, model.F32), want, 0)
		})
	}
}

func (s *denseSuite) shareJoins(shares *dense.Shares) {
	for _, shape := range []struct{ ranks, rows, size, width int }{{1, 1, 4, 4}, {2, 3, 260, 520}, {4, 5, 28, 100}} {
		s.run(fmt.Sprintf("%+v", shape), []string{s.roles["join"]}, func(c *testCase) {
			runs := c.gaussian(shape.ranks*shape.rows, shape.size, 1, model.F32)
			in, out := c.floats(runs, model.F32), c.output(4*shape.rows*shape.width)
			c.do(func() error { return shares.Join(out.Ptr, in, shape.rows, shape.size, shape.width) })

			want := make([][]float64, shape.rows)
			for i, run := range runs {
				row := &want[i%shape.rows]
				*row = append(*row, run[:min(shape.size, shape.width-len(*row))]...)
			}
			c.compare(c.readFloats(out, model.F32), want, 0)
		})
	}
}
