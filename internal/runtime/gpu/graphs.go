package gpu

import (
	"fmt"
	"math/bits"

	"github.com/kerf/kerf/internal/runtime/backend"
)

// maxMixedGraphs keeps the graphs within the memory that margin leaves. Steps of further
// shapes are launched kernel by kernel.
const maxMixedGraphs = 96

// stepShape is all that a step's launches depend on.
type stepShape struct {
	stepSize
	// mixed says that some chunk has several tokens.
	mixed bool
	demand
}

// pad rounds a step up to one of a few shapes, so that few graphs serve all. It does so
// with graphs or without: a shape picks the kernels, and so the order of their sums.
func (b *Backend) pad(exact stepSize, mixed bool) stepShape {
	switch {
	case b.observe != nil:
		return stepShape{stepSize: exact, mixed: mixed}
	case mixed:
		return stepShape{stepSize: stepSize{min(rowBucket(exact.rows), b.limits.Rows), min(sampleBucket(exact.samples), b.limits.Sequences)}, mixed: true}
	}
	rows := min(rowBucket(exact.rows), b.limits.Sequences)
	return stepShape{stepSize: stepSize{rows, rows}}
}

// rowBucket gives powers of two up to 32, multiples of 32 up to 512, and then eight sizes
// to each doubling. So it adds fewer than 32 rows, or less than an eighth.
func rowBucket(rows int) int {
	const smallGap = 32
	whole := 1 << bits.Len(uint(rows-1))
	gap := max(min(whole, smallGap), whole/16)
	return (rows + gap - 1) / gap * gap
}

// sampleBucket is coarse, since a few rows more cost the output projection next to nothing.
func sampleBucket(samples int) int {
	const few, some = 8, 64
	switch {
	case samples == 0:
		return 0
	case samples <= few:
		return few
	}
	return max(some, 1<<bits.Len(uint(samples-1)))
}

func (b *Backend) wantsGraph(shape stepShape) bool {
	switch {
	case b.observe != nil || b.graphMode == backend.NoGraphs:
		return false
	case shape.mixed:
		return b.graphMode != backend.DecodeGraphs && b.mixedGraphs < maxMixedGraphs
	}
	return true
}

// replay launches a prepared step: from a graph, captured at its shape's first use, if it is to have one.
func (b *Backend) replay(shape stepShape) error {
	if graph := b.graphs[shape]; graph != nil {
		return graph.Launch()
	}
	if !b.wantsGraph(shape) {
		return b.forward(shape, nil)
	}
	if err := b.capture(shape); err != nil {
		return err
	}
	return b.graphs[shape].Launch()
}

func (b *Backend) capture(shape stepShape) error {
	graph, err := b.dev.Capture(func() error { return b.forward(shape, nil) })
	if err != nil {
		return fmt.Errorf("capturing a step of %d rows: %w", shape.rows, err)
	}
	if b.graphs[shape] = graph; shape.mixed {
		b.mixedGraphs++
	}
	return nil
}
