package model

import (
	"maps"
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

func tensorsOf(shape *Shape, w *Weights) map[string]safetensors.Tensor {
	all := map[string]safetensors.Tensor{embeddingTensor: matrixTensor(w.Embedding), normTensor: floatTensor(w.Norm, w.Norm.Cols)}
	if !shape.TiedHead {
		all[headTensor] = matrixTensor(w.Head)
	}
	for i := range w.Layers {
		maps.Copy(all, layerTensors(i, &w.Layers[i]))
	}
	return all
}

func layerTensors(index int, l *Layer) map[string]safetensors.Tensor {
	all := map[string]safetensors.Tensor{
		attentionNormTensor(index): floatTensor(l.AttentionNorm, l.AttentionNorm.Cols),
		mlpNormTensor(index):       floatTensor(l.MLPNorm, l.MLPNorm.Cols),
	}
	for module, m := range l.Matrices() {
		at, train := Place{index, Module(module)}, l.Trains[module]
		all[weightTensor(at)] = matrixTensor(*m)
		if train == nil {
			continue
		}
		for k, core := range train.Cores {
			all[coreTensor(at, k)] = floatTensor(core, train.CoreDims(k, train.Rank)...)
		}
	}
	return all
}

// matrixTensor keeps the usual name for codes and for a matrix that is replaced. Other loaders then
// stop at its shape, where they would fill a missing tensor with noise.
func matrixTensor(m Matrix) safetensors.Tensor {
	switch {
	case m.DType.StoredBits() > 0:
		return safetensors.Tensor{DType: safetensors.U8, Shape: codeDims(m), Data: m.Data}
	case len(m.Data) == 0:
		return floatTensor(m, 0)
	}
	return floatTensor(m, m.Rows, m.Cols)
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
