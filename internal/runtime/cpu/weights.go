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

// packable returns the matrices of a layer that a format applies to. Routers are not among them.
func packable(l *model.Layer) []*model.Matrix {
	all := l.Matrices()
	if e := l.Experts; e != nil {
		for i := range e.Gate {
			all = append(all, &e.Gate[i], &e.Up[i], &e.Down[i])
		}
	}
	return all
}

// detach gives a copy of a layer its own lists of experts, and its own small tensors: left
// in the checkpoint, each would keep a huge page of it resident.
func detach(l *model.Layer) {
	small := []*model.Matrix{
		&l.AttentionNorm, &l.MLPNorm, &l.QueryNorm, &l.KeyNorm, &l.AttentionOutNorm, &l.MLPOutNorm,
		&l.QueryBias, &l.KeyBias, &l.ValueBias, &l.OutputBias, &l.Scale,
	}
	if l.Experts != nil {
		e := *l.Experts
		e.Gate, e.Up, e.Down = slices.Clone(e.Gate), slices.Clone(e.Up), slices.Clone(e.Down)
		l.Experts, small = &e, append(small, &e.Bias, &e.Scales)
	}
	for _, m := range small {
		m.Data = slices.Clone(m.Data)
	}
}

// packedBytes returns the size of the layers' matrices in a format, or zero if it is nil.
func packedBytes(weights *model.Weights, format *kernel.Format) (total int64) {
	if format == nil {
		return 0
	}
	for i := range weights.Layers {
		for _, m := range packable(&weights.Layers[i]) {
			if len(m.Data) > 0 {
				total += int64(vec.MatrixBytes(m.Rows, m.Cols, vec.PackedType(format.IndexBits())))
			}
		}
	}
	return total
}

// pack replaces the layers' matrices with quantised ones, and leaves the caller's as they are.
// A matrix that a train replaces stays without data.
func (b *Backend) pack(format *kernel.Format) (err error) {
	bytes := packedBytes(b.weights, format)
	if bytes == 0 {
		return nil
	}
	if b.packed, err = vmem.Zeros(int(bytes)); err != nil {
		return fmt.Errorf("cannot reserve memory for %s weights: %w", format.Name, err)
	}
	weights, free, bits := *b.weights, []byte(b.packed), format.IndexBits()
	weights.Layers = slices.Clone(weights.Layers)
	for i := range weights.Layers {
		detach(&weights.Layers[i])
		var bands [][2]model.Matrix
		for _, m := range packable(&weights.Layers[i]) {
			if len(m.Data) == 0 {
				continue
			}
			source, size := *m, vec.MatrixBytes(m.Rows, m.Cols, vec.PackedType(bits))
			*m, free = model.Matrix{Rows: m.Rows, Cols: m.Cols, DType: vec.PackedType(bits), Data: free[:size]}, free[size:]
			for first := 0; first < m.Rows; first += packRows {
				bands = append(bands, [2]model.Matrix{m.Band(first, packRows), source.Band(first, packRows)})
			}
		}
		b.pool.run(len(bands), func(_ *worker, band int) { packBand(bands[band][0], bands[band][1], bits) })
		weights.Evict()
	}
	b.weights = &weights
	return nil
}

// compact replaces the layers' views with copies, and leaves the caller's as they are.
func (b *Backend) compact() {
	weights := *b.weights
	weights.Layers = slices.Clone(weights.Layers)
	for i := range weights.Layers {
		if l := &weights.Layers[i]; slices.ContainsFunc(packable(l), (*model.Matrix).IsView) {
			detach(l)
			all := packable(l)
			b.pool.run(len(all), func(_ *worker, i int) { *all[i] = all[i].Compact() })
			weights.Evict()
			b.weights = &weights
		}
	}
}

func packBand(dst, src model.Matrix, bits int) {
	src = src.Compact()
	coder := quant.NewCoder(bits, src.Cols)
	for row := range src.Rows {
		coder.Code(src, row)
		dst.SetRow(row, coder.Codes, coder.Numbers)
	}
}

// readable reports whether a matrix has all its data, as floats, as stored codes of the format, or as scaled codes without one.
func readable(m model.Matrix, format *kernel.Format) bool {
	floats := m.DType >= model.F32 && m.DType <= model.BF16
	codes := format != nil && m.DType == vec.StoredType(format.IndexBits())
	scaled := format == nil && m.DType.Scaled() && m.Scales != nil
	return (floats || codes || scaled) && (m.IsView() || len(m.Data) == vec.MatrixBytes(m.Rows, m.Cols, m.DType))
}
