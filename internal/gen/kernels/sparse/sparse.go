// Package sparse holds the kernels of page selection and token eviction that
// depend on no shape or format.
package sparse

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// A block serves one KV head. It has a warp for each lane, so that one warp can add up all their sums.
const blockThreads = ir.WarpLanes * ir.WarpLanes

// gather takes each value from the last lane of each warp, and returns that of warp i in lane i.
func gather(b *tile.Builder, values ...tile.Val) []tile.Val {
	size := 4 * len(values)
	slots := b.Int(b.Shared(ir.WarpLanes * size))
	b.If(b.Lane().Eq(ir.WarpLanes-1), func() { slots.At(b.Warp(), size).Store(0, values...) })
	b.Barrier()
	return slots.At(b.Lane(), size).Load(0, len(values))
}

// blockSum gives every thread the sum of a float over the block.
func blockSum(b *tile.Builder, x tile.Val) tile.Val {
	return gather(b, x.Sum(tile.WholeWarp))[0].AsFloat().Sum(tile.WholeWarp)
}

// sumsBefore returns the sum of each count over the block's earlier threads.
func sumsBefore(b *tile.Builder, counts ...tile.Val) []tile.Val {
	sums := make([]tile.Val, len(counts))
	for i, count := range counts {
		sums[i] = count.RunningSum()
	}
	for i, total := range gather(b, sums...) {
		sums[i] = sums[i].Sub(counts[i]).Add(b.Lane().Lt(b.Warp()).Select(total, 0).Sum(tile.WholeWarp))
	}
	return sums
}
