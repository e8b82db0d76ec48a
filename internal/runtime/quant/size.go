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
	// Bits is the layers' matrices and trains, over the weights that they stand for. All others have 16.
	Bits float64
}

// SizeOf returns the size of a model whose layers' matrices have a format, or else 16 bits or those of its quantisation.
func SizeOf(shape *model.Shape, f *kernel.Format) Size { return SizeAt(shape, f, shape.TopRank()) }

// SizeAt is SizeOf with only as much of the trains as a rank reads, which is none for zero.
func SizeAt(shape *model.Shape, f *kernel.Format, rank int) Size {
	var weights, bits int64
	others := shape.Parameters() - shape.TrainParameters(shape.TopRank())
	for layer := range shape.Layers {
		for module := range model.Modules {
			rows, cols := shape.Sizes(layer, module)
			weights += int64(rows) * int64(cols)
			if !shape.Replaced(layer, module) {
				bits += int64(rows) * rowBits(cols, f)
				others -= int64(rows) * int64(cols)
			}
		}
	}
	r := shape.Routing
	experts := int64(shape.RoutedLayers()) * int64(r.Count)
	inExperts := experts * 3 * int64(r.Intermediate) * int64(shape.Hidden)
	weights, others = weights+inExperts, others-inExperts
	bits += experts * (2*int64(r.Intermediate)*rowBits(shape.Hidden, f) + int64(shape.Hidden)*rowBits(r.Intermediate, f))
	bits += shape.TrainParameters(rank) * floatBits
	coded, scaleBytes := shape.Coded()
	bits += 8*scaleBytes - coded*(floatBits-8)
	return Size{(bits + others*floatBits) / 8, float64(bits) / float64(weights)}
}

func rowBits(cols int, f *kernel.Format) int64 {
	if f == nil {
		return int64(cols) * floatBits
	}
	return int64(cols*f.IndexBits() + vec.Groups(cols)*f.SpanNumbers()*floatBits)
}
