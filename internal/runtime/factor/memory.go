package factor

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/vmem"
	"github.com/kerf/kerf/internal/vec"
)

// checkMemory refuses a fit that cannot end, before any work is done.
func checkMemory(shape *model.Shape, tokens int) error {
	available, err := vmem.Available()
	if needed := fitBytes(shape, tokens); err == nil && needed > available {
		return fmt.Errorf("factoring this model on %d tokens needs about %s of memory, and %s is free; free some, or lower --windows",
			tokens, humanize.IBytes(uint64(needed)), humanize.IBytes(uint64(available)))
	}
	return err
}

// fitBytes estimates the memory of a fit, without the original's weights, which are mapped.
func fitBytes(shape *model.Shape, tokens int) int64 {
	// Gate and Up are fitted at once, each with a few copies of its matrix.
	const copies = 2 * 4
	bytes, hidden, bits := 2*shape.TrainParameters(shape.TopRank()), int64(shape.Hidden), model.StoredBits(shape.Stored)
	var queries, keys, intermediate, cached int64
	for layer := range shape.Layers {
		b := shape.Block(layer)
		queries, keys = max(queries, int64(b.Heads*b.HeadDim)), max(keys, int64(b.KVHeads*b.HeadDim))
		intermediate, cached = max(intermediate, int64(b.Intermediate)), cached+2*2*int64(b.KVHeads*b.HeadDim)
		for module := range model.Modules {
			if outputs, inputs := shape.Sizes(layer, module); bits > 0 {
				bytes += int64(vec.MatrixBytes(outputs, inputs, vec.StoredType(bits)))
			}
		}
	}
	widest, perToken := max(hidden, intermediate, queries), 4*(3*hidden+2*queries+2*keys+2*intermediate)+cached
	return bytes + int64(tokens)*perToken + 4*widest*(widest+copies*hidden)
}
