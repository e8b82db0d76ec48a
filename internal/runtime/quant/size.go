package quant

import (
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

const floatBits = 16

// Size is what a model's weights take, with scales and offsets but no device's padding.
type Size struct {
	Bytes int64
	// Bits is for each weight of the layers' matrices. All others have 16.
	Bits float64
}

// SizeOf returns the size of a model whose layers' matrices have a format, or 16 bits if it is nil.
func SizeOf(shape *model.Shape, f *kernel.Format) Size {
	if f == nil {
		return Size{shape.Parameters() * floatBits / 8, floatBits}
	}
	var weights, bits int64
	for _, layer := range shape.Outline().Layers {
		for _, m := range layer.Matrices() {
			weights += int64(m.Rows) * int64(m.Cols)
			bits += int64(m.Rows) * int64(m.Cols*f.IndexBits()+vec.Groups(m.Cols)*f.SpanNumbers()*floatBits)
		}
	}
	return Size{(bits + (shape.Parameters()-weights)*floatBits) / 8, float64(bits) / float64(weights)}
}
