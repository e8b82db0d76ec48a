package cpu

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/quant"
	"github.com/kerf/kerf/internal/runtime/vmem"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

// packRows is how many rows of a matrix one task quantises.
const packRows = 4 * vec.Block

// packedBytes returns the size of the layers' matrices in a format, or zero if it is nil.
func packedBytes(weights *model.Weights, format *kernel.Format) (total int64) {
	if format == nil {
		return 0
	}
	for i := range weights.Layers {
		for _, m := range weights.Layers[i].Matrices() {
			total += int64(vec.MatrixBytes(m.Rows, m.Cols, vec.PackedType(format.IndexBits())))
		}
	}
	return total
}

// pack replaces the layers' matrices with quantised ones, and leaves the caller's as they are.
func (b *Backend) pack(format *kernel.Format) (err error) {
	if b.packed, err = vmem.Zeros(int(packedBytes(b.weights, format))); err != nil {
		return fmt.Errorf("cannot reserve memory for %s weights: %w", format.Name, err)
	}
	weights, free, bits := *b.weights, []byte(b.packed), format.IndexBits()
	weights.Layers = slices.Clone(weights.Layers)
	for i := range weights.Layers {
		var bands [][2]model.Matrix
		for _, m := range weights.Layers[i].Matrices() {
			source, size := *m, vec.MatrixBytes(m.Rows, m.Cols, vec.PackedType(bits))
			m.DType, m.Data, free = vec.PackedType(bits), free[:size], free[size:]
			for first := 0; first < m.Rows; first += packRows {
				bands = append(bands, [2]model.Matrix{m.Band(first, packRows), source.Band(first, packRows)})
			}
		}
		b.pool.run(len(bands), func(w *worker, band int) { w.packBand(bands[band][0], bands[band][1], bits) })
		// Left in the checkpoint, each norm would keep a huge page of it resident.
		for _, norm := range []*model.Matrix{&weights.Layers[i].AttentionNorm, &weights.Layers[i].MLPNorm} {
			norm.Data = slices.Clone(norm.Data)
		}
		weights.Evict()
	}
	b.weights = &weights
	return nil
}

func (w *worker) packBand(dst, src model.Matrix, bits int) {
	groups := vec.Groups(src.Cols)
	values, codes, numbers := make([]float32, src.Cols), make([]uint8, groups*vec.Group), make([]uint32, groups)
	for row := range src.Rows {
		w.ops.Widen(values, src.Band(row, 1).Data, src.DType)
		quant.Row(bits, values, codes, numbers)
		dst.SetRow(row, codes, numbers)
	}
}
