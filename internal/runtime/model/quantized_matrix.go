package model

import (
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	// scaleBlock is the side of a block of BlockFP8 weights.
	scaleBlock = 128
	// maxBlockScale leaves the GPU room to keep a block's scale times 2^120.
	maxBlockScale = 128
)

// The types of the schemes' matrices.
const (
	Int8     = vec.Int8
	FP8      = vec.FP8
	BlockFP8 = vec.BlockFP8
)

// Scales belongs to a matrix of one of those.
type Scales = vec.Scales

var schemeTypes = map[kernel.Scheme]DType{kernel.W8A8Int8: vec.Int8, kernel.W8A8FP8: vec.FP8, kernel.BlockFP8: vec.BlockFP8}

// TypeOf returns the type of a scheme's matrices, or zero if there is no such scheme.
func TypeOf(scheme kernel.Scheme) DType { return schemeTypes[scheme] }

// scaleGrid returns the scales of a matrix without their values, and how many rows of them there are.
func (q *Quantization) scaleGrid(t *slot) (_ vec.Scales, down int) {
	rows, cols := t.dims[0], t.dims[1]
	s := vec.Scales{BlockRows: 1, BlockCols: cols, Across: 1}
	switch {
	case q.Scheme == kernel.BlockFP8:
		s = vec.Scales{BlockRows: scaleBlock, BlockCols: scaleBlock, Across: (cols + scaleBlock - 1) / scaleBlock}
	case q.PerTensor:
		s.BlockRows = rows
	}
	return s, (rows + s.BlockRows - 1) / s.BlockRows
}

// Coded returns how many weights are in 8 bits, and the bytes of their scales in memory.
func (s *Shape) Coded() (weights, scaleBytes int64) {
	if q := s.Quantization; q != nil {
		s.walk(&Weights{}, func(t slot, _ *Matrix) {
			if q.covers(&t) {
				grid, down := q.scaleGrid(&t)
				weights, scaleBytes = weights+t.count(), scaleBytes+4*int64(down*grid.Across)
			}
		})
	}
	return weights, scaleBytes
}

// scaled returns a matrix whose codes stay where they lie.
func (l *loader) scaled(t slot, name string) Matrix {
	q, path, stored := l.shape.Quantization, modulePath(name), safetensors.E4M3
	if q.Scheme == kernel.W8A8Int8 {
		stored = safetensors.I8
	}
	m := newMatrix(t.dims, TypeOf(q.Scheme), l.tensor(name, t.dims, stored).Data)
	scales, down := q.scaleGrid(&t)
	if q.Scheme == kernel.BlockFP8 {
		scales.Values = l.scales(path+".weight_scale_inv", 0, maxBlockScale, down, scales.Across)
	} else {
		scales.Values = l.scales(path+".weight_scale", 0, math.MaxFloat32, down, 1)
	}
	if q.Static {
		if input := l.scales(path+".input_scale", 0x1p-100, math.MaxFloat32, 1, 1); input != nil {
			scales.Input = input[0]
		}
	}
	l.allowZeros(path + ".weight_zero_point")
	l.allowZeros(path + ".input_zero_point")
	m.Scales = &scales
	return m
}

// scales reads a grid of them, whose sizes of one may be left out.
func (l *loader) scales(name string, least, most float32, dims ...int) []float32 {
	squeezed := func(dims []int) []int {
		return slices.DeleteFunc(slices.Clone(dims), func(n int) bool { return n == 1 })
	}
	if found, _ := l.checkpoint.Tensor(name); slices.Equal(squeezed(found.Shape), squeezed(dims)) {
		dims = found.Shape
	}
	tensor := l.tensor(name, dims, safetensors.F32, safetensors.F16, safetensors.BF16)
	if l.err != nil {
		return nil
	}
	values := make([]float32, len(tensor.Data)/dtypes[tensor.DType].Size())
	vec.Widen(values, tensor.Data, dtypes[tensor.DType])
	if i := slices.IndexFunc(values, func(x float32) bool { return !(x >= least && x <= most) }); i >= 0 {
		l.err = fmt.Errorf("tensor %s has the scale %g, which must be from %.3g to %.3g", name, values[i], least, most)
	}
	return values
}

// allowZeros accepts the zero points that some symmetric checkpoints store.
func (l *loader) allowZeros(name string) {
	if tensor, found := l.checkpoint.Tensor(name); found {
		l.used[name] = !slices.ContainsFunc(tensor.Data, func(b byte) bool { return b != 0 })
	}
}
