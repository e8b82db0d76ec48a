package gpu

import (
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
)

// Warm captures the graph of every decode step, with the commonest adapters too, and of every step
// with prefill that draws a few tokens. It runs none. The rest of maxMixedGraphs is left to the shapes that occur.
func (b *Backend) Warm() error {
	for rows := 1; rows <= b.limits.Sequences; rows = rowBucket(rows) + 1 {
		shape := b.pad(stepSize{rows, rows}, false)
		if err := b.warm(shape); err != nil {
			return err
		}
		if shape.reach = inLayers; b.adapters.room.Count > 0 {
			if err := b.warm(shape); err != nil {
				return err
			}
		}
	}
	if b.limits.Rows == 1 {
		return nil
	}
	for rows := 2; rows <= b.limits.Rows && b.mixedGraphs < maxMixedGraphs/2; rows = rowBucket(rows) + 1 {
		if err := b.warm(b.pad(stepSize{rows, 1}, true)); err != nil {
			return err
		}
	}
	return b.warm(b.pad(stepSize{b.limits.Rows, 0}, true))
}

// warm prepares the smallest step that can be padded to a shape, since the launches are those of any.
func (b *Backend) warm(shape stepShape) error {
	if b.graphs[shape] != nil || !b.wantsGraph(shape) {
		return nil
	}
	chunk := batch.Chunk{Tokens: []int32{0}, Exact: []int32{0}, Sliding: [pages.Forms][]int32{{0}}}
	if shape.mixed {
		chunk.Tokens = []int32{0, 0}
	}
	if err := b.cache.Prepare(&batch.Step{Chunks: []batch.Chunk{chunk}}, shape.rows); err != nil {
		return err
	}
	return b.capture(shape)
}
