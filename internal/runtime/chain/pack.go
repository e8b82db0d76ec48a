package chain

import (
	"encoding/binary"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// Pack returns a train's cores as the kernels read them. The train has the shape and at most the rank that was loaded.
func (k *Kernel) Pack(train *model.Train) []byte {
	packed := make([]byte, k.Bytes())
	rest := packed
	for i, layout := range k.entry.Cores {
		source := train.Cores[i]
		c := core{values: make([]float32, source.Rows*source.Cols), sizes: [kernel.Axes]int(train.CoreDims(i, train.Rank))}
		vec.Widen(c.values, source.Data, source.DType)
		size := 2 * layout.Values()
		c.pack(rest[:size], layout, [kernel.Axes]int{})
		rest = rest[size:]
	}
	return packed
}

type core struct {
	values []float32
	sizes  [kernel.Axes]int
}

// pack writes the values that the digits reach from a place, and leaves padding as it is.
func (c *core) pack(dst []byte, digits kernel.PackedCore, at [kernel.Axes]int) {
	if len(digits) == 0 {
		index := 0
		for axis, size := range c.sizes {
			index = index*size + at[axis]
		}
		binary.LittleEndian.PutUint16(dst, half.BF16(c.values[index]))
		return
	}
	d := digits[0]
	for size := len(dst) / d.Count; len(dst) > 0 && at[d.Axis] < c.sizes[d.Axis]; at[d.Axis] += d.Step {
		c.pack(dst[:size], digits[1:], at)
		dst = dst[size:]
	}
}
