package check

import (
	"fmt"
	"math"

	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
)

// adaptedMatmuls checks a matmul that does the second half of its rows' adapters, unless it has been checked.
func (s *denseSuite) adaptedMatmuls(rows int, checked ledger) {
	for _, p := range []pairCase{
		{site: stacked(520, 64, 32, 20), slots: [][]int{{16, 16, 16}, {8, 0, 5}, {3, 32, 17}}, rows: rows, bare: true},
		{site: interleaved(72, 110), slots: [][]int{{7, 20}, {16, 0}}, rows: rows, scaled: true},
	} {
		product := dense.Product{Weights: dense.Matrix{Data: 1, Outputs: p.site.Width, Inputs: p.site.Inputs, Bits: s.bits, Scaled: s.scaled}, Rows: rows}
		if launched := s.kernels.Launched(product); s.pairs != nil && s.kernels.TakesPairs(product) && !checked.has(launched[0]) {
			s.run(fmt.Sprintf("%+v", p), launched, func(c *testCase) { s.adaptedMatmul(c, &p) })
		}
	}
}

func (s *denseSuite) adaptedMatmul(c *testCase, p *pairCase) {
	x := c.activations(p.rows, p.site.Inputs, model.BF16)
	weights, w := s.matrix(c, denseProduct{denseSizes: denseSizes{p.rows, p.site.Width, p.site.Inputs}})
	out, scratch := c.output(4*p.rows*len(w)), c.output(int(s.pairs.ScratchBytes(p.rows, 32)))
	product := dense.Product{Out: out.Ptr, X: c.floats(x, model.BF16), Weights: weights, Rows: p.rows, Eps: normEps}
	first := lowrank.Product{Bank: lowrank.Bank{Site: &p.site, Rank: 32}}
	pairs := p.fill(c, &first.Bank)
	var slots []int
	slots, first.Groups = p.groups(c)
	want := c.gaussian(p.rows, len(w), 0, model.F32)
	for row, slot := range slots {
		if slot != lowrank.NoSlot {
			want[row] = p.apply(pairs[slot], x[row], math.MaxInt32, inner)
		}
	}
	var norms []float64
	if p.scaled {
		product.Squares, norms = c.drawSquares(x)
	}
	want = dividedRows(want, norms)
	for row, taken := range s.taken(c, &product, x, norms) {
		for output := range w {
			want[row][output] += inner(taken, w[output])
		}
	}
	first.Rows = lowrank.Rows{X: product.X, Count: p.rows, Stride: p.site.Inputs, Squares: product.Squares, Eps: normEps}
	rowSlots := c.indices(slots)
	c.do(func() (err error) {
		product.Pairs, err = s.pairs.Shrink(first, rowSlots, scratch.Ptr)
		return err
	})
	c.do(func() error { return s.kernels.Matmul(product, 0) })
	c.compare(c.readFloats(out, model.F32), want, max(p.tolerance(), s.tolerance(denseSizes{inputs: p.site.Inputs})))
}
