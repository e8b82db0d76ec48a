package model

import (
	"path/filepath"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// Save writes a config and a checkpoint into dir. The config is that of the folder
// source, with the shape's trains and stored codes added.
func Save(dir, source string, shape *Shape, weights *Weights) error {
	config, err := readConfigFile(source)
	if err != nil {
		return err
	}
	if config, err = withLayout(config, shape); err != nil {
		return err
	}
	if err := safetensors.Write(filepath.Join(dir, safetensors.SingleFile), tensorsOf(shape, weights)); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(dir, ConfigFile), config)
}

// tensorsOf keeps the usual name for codes and for a matrix that is replaced. Other loaders then
// stop at its shape, where they would fill a missing tensor with noise.
func tensorsOf(shape *Shape, w *Weights) map[string]safetensors.Tensor {
	all, prefix := map[string]safetensors.Tensor{}, shape.naming().prefix
	for at := range shape.AllTrains() {
		all[withPrefix(shape.Path(at.Layer, at.Module)+".weight", prefix)] = floatTensor(Matrix{DType: BF16}, 0)
	}
	shape.walk(w, func(t slot, m *Matrix) { all[withPrefix(t.name, prefix)] = tensorOf(t, m.Compact()) })
	return all
}

func tensorOf(t slot, m Matrix) safetensors.Tensor {
	switch {
	case m.DType.StoredBits() > 0:
		return safetensors.Tensor{DType: safetensors.U8, Shape: codeDims(m), Data: m.Data}
	case t.adjusted():
		m = mapped(m, func(gain float32) float32 { return (gain - t.offset) / t.factor })
	}
	return floatTensor(m, t.dims...)
}

func floatTensor(m Matrix, dims ...int) safetensors.Tensor {
	tensor := safetensors.Tensor{Shape: dims, Data: m.Data}
	for name, dtype := range dtypes {
		if dtype == m.DType {
			tensor.DType = name
		}
	}
	return tensor
}
