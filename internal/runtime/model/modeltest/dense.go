package modeltest

import (
	"encoding/binary"
	"math"

	"gonum.org/v1/gonum/mat"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/vec"
)

// Dense returns the matrix that a train stands for at a rank, with a row for each output.
func Dense(train *model.Train, rank int) *mat.Dense {
	// The cores so far make a matrix for each place in their last bond.
	sofar := []*mat.Dense{mat.NewDense(1, 1, []float64{1})}
	for k, stored := range train.Cores {
		_, right := bonds(k, len(train.Cores), rank)
		_, storedRight := bonds(k, len(train.Cores), train.Rank)
		core, in, out := widened(stored), train.In[k], train.Out[k]
		rows, cols := sofar[0].Dims()
		next := make([]*mat.Dense, right)
		for b := range next {
			next[b] = mat.NewDense(rows*out, cols*in, nil)
			for a, before := range sofar {
				slice, term := mat.NewDense(out, in, nil), new(mat.Dense)
				slice.Apply(func(o, i int, _ float64) float64 { return core.At(a, (o*in+i)*storedRight+b) }, slice)
				term.Kronecker(before, slice)
				next[b].Add(next[b], term)
			}
		}
		sofar = next
	}
	return sofar[0]
}

// Merged returns plain F32 weights that stand for float ones with their trains at a rank, and
// with an adapter unless it is nil. Their head is never tied.
func Merged(weights *model.Weights, rank int, adapter *model.Adapter) *model.Weights {
	if adapter == nil {
		adapter = &model.Adapter{Layers: make([][model.Modules]model.Pair, len(weights.Layers))}
	}
	merged := &model.Weights{Norm: weights.Norm, LayerInputs: weights.LayerInputs}
	for l, layer := range weights.Layers {
		for module, m := range layer.Matrices() {
			if m.Rows == 0 {
				continue
			}
			sum := widened(*m)
			if train := layer.Trains[module]; train != nil {
				sum.Add(sum, Dense(train, rank))
			}
			*m = narrowed(withPair(sum, adapter.Layers[l][module]))
		}
		layer.Trains = [model.Modules]*model.Train{}
		merged.Layers = append(merged.Layers, layer)
	}
	merged.Embedding = narrowed(withPair(widened(weights.Embedding).T(), adapter.Embedding).T())
	merged.Head = narrowed(withPair(widened(weights.Head), adapter.Head))
	return merged
}

func withPair(m mat.Matrix, pair model.Pair) mat.Matrix {
	if pair.Rank() == 0 {
		return m
	}
	var sum mat.Dense
	sum.Mul(widened(pair.Up), widened(pair.Down))
	sum.Scale(float64(pair.Scale), &sum)
	sum.Add(&sum, m)
	return &sum
}

// widened is zero for a matrix with no data.
func widened(m model.Matrix) *mat.Dense {
	narrow, wide := make([]float32, m.Rows*m.Cols), make([]float64, m.Rows*m.Cols)
	if len(m.Data) > 0 {
		vec.Widen(narrow, m.Data, m.DType)
	}
	for i, v := range narrow {
		wide[i] = float64(v)
	}
	return mat.NewDense(m.Rows, m.Cols, wide)
}

func narrowed(m mat.Matrix) model.Matrix {
	rows, cols := m.Dims()
	data := make([]byte, 0, 4*rows*cols)
	for i := range rows * cols {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(m.At(i/cols, i%cols))))
	}
	return model.Matrix{Rows: rows, Cols: cols, DType: model.F32, Data: data}
}
