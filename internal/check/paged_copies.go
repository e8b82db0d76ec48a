package check

import (
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

func checkCopyPages(c *testCase, k generated.CopyPages) {
	const pageWords, kvHeads = 1036, 2
	source, target := c.random.Perm(3*kvHeads*pageWords), c.list(3, kvHeads*pageWords)
	args := generated.CopyPagesArgs{
		Source: c.indices(source), Target: target.Ptr, PageBytes: 4 * pageWords, KVHeads: kvHeads, Moves: c.indices([]int{2, 0, -1, -1, 1, 2}),
	}
	c.do(func() error { return k.Launch(kernel.Grid{X: 3, Y: kvHeads}, args) })
	from, got := slices.Collect(slices.Chunk(source, kvHeads*pageWords)), c.records(target)
	for page, want := range [][]int{from[2], slices.Repeat([]int{-1}, kvHeads*pageWords), from[1]} {
		c.expect("page", page, got[page], want...)
	}
}

// checkWidenHeads takes one tensor by rows and one by heads, both with gaps.
func checkWidenHeads(c *testCase, k generated.WidenHeads) {
	const rows, heads, headDim, stride = 9, 3, 48, 52
	for code, dtype := range []model.DType{model.BF16, model.F16, model.F32} {
		first, second := c.gaussian(rows*heads, stride, 1, dtype), c.gaussian(heads*rows, stride, 1, dtype)
		outs, bytes := []guarded{c.output(4 * rows * heads * headDim), c.output(4 * rows * heads * headDim)}, int32(stride*dtype.Size())
		args := generated.WidenHeadsArgs{
			First: c.floats(first, dtype), FirstRowBytes: heads * bytes, FirstHeadBytes: bytes, FirstOut: outs[0].Ptr,
			Second: c.floats(second, dtype), SecondRowBytes: bytes, SecondHeadBytes: rows * bytes, SecondOut: outs[1].Ptr,
			SourceType: int32(code), Rows: rows, Heads: heads, HeadDim: headDim,
		}
		grid := kernel.Grid{X: intmath.CeilDiv(rows*heads*headDim, max(k.Constants["block_numbers"], 1)), Y: 2}
		c.do(func() error { return k.Launch(grid, args) })
		var want [2][][]float64
		for i := range rows * heads {
			want[0], want[1] = append(want[0], first[i][:headDim]), append(want[1], second[i%heads*rows+i/heads][:headDim])
		}
		for i, out := range outs {
			c.compare(c.readFloats(out, model.F32), want[i], 0)
		}
	}
}
