// Package modeltest makes seeded models, trains and adapters for tests, and the dense matrices
// that the last two stand for. It shares no code with the back ends.
package modeltest

import (
	"encoding/binary"
	"math"
	"math/rand/v2"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/model"
)

// normal is bf16, which every device holds exactly.
func normal(random *rand.Rand, rows, cols int, deviation float64) model.Matrix {
	m := model.Matrix{Rows: rows, Cols: cols, DType: model.BF16}
	for range rows * cols {
		m.Data = binary.LittleEndian.AppendUint16(m.Data, half.BF16(float32(deviation*random.NormFloat64())))
	}
	return m
}

// Train returns cores that, at the full rank, keep the size of an input's values.
func Train(random *rand.Rand, shape model.TrainShape, rank int) *model.Train {
	train := &model.Train{TrainShape: shape, Rank: rank}
	for k, in := range shape.In {
		left, right := bonds(k, len(shape.In), rank)
		train.Cores = append(train.Cores, normal(random, left, shape.Out[k]*in*right, 1/math.Sqrt(float64(left*in))))
	}
	return train
}

func bonds(core, cores, rank int) (left, right int) {
	left, right = rank, rank
	if core == 0 {
		left = 1
	}
	if core == cores-1 {
		right = 1
	}
	return left, right
}

// Choice gives the train of a matrix with so many inputs and outputs, or nil.
type Choice func(layer int, module model.Module, inputs, outputs int) *model.TrainShape

// Corrections adds a Plain train to every matrix.
func Corrections(_ int, _ model.Module, inputs, outputs int) *model.TrainShape {
	return &model.TrainShape{In: []int{inputs, 1}, Out: []int{1, outputs}}
}

// Modes splits a size into so many factors, as evenly as its primes allow.
func Modes(size, count int) []int {
	modes := make([]int, count)
	for k := range modes {
		modes[k] = int(math.Round(math.Pow(float64(size), 1/float64(count-k))))
		for size%modes[k] != 0 {
			modes[k]--
		}
		size /= modes[k]
	}
	return modes
}

// AddTrains gives a model the trains that are chosen, for the rising ranks.
func AddTrains(random *rand.Rand, shape *model.Shape, weights *model.Weights, ranks []int, choose Choice) {
	shape.Ranks, shape.Trains = ranks, make([][model.Modules]*model.TrainShape, shape.Layers)
	for l := range weights.Layers {
		layer := &weights.Layers[l]
		for module, m := range layer.Matrices() {
			if m.Rows == 0 {
				continue
			}
			chosen := choose(l, model.Module(module), m.Cols, m.Rows)
			if chosen == nil {
				continue
			}
			shape.Trains[l][module], layer.Trains[module] = chosen, Train(random, *chosen, shape.TopRank())
			if chosen.Replaces {
				*m = model.Matrix{Rows: m.Rows, Cols: m.Cols}
			}
		}
	}
}

// Pair returns a pair whose results are about half the size of its inputs. Rank zero gives none.
func Pair(random *rand.Rand, inputs, outputs, rank int) model.Pair {
	if rank == 0 {
		return model.Pair{}
	}
	return model.Pair{
		Down:  normal(random, rank, inputs, 1/math.Sqrt(float64(inputs))),
		Up:    normal(random, outputs, rank, 1/math.Sqrt(float64(rank))),
		Scale: 0.25 + random.Float32()/2,
	}
}

// Adapter returns pairs for every module, the embedding and the head. Each has one of the
// ranks, at random; a zero among them leaves some out.
func Adapter(random *rand.Rand, s *model.Shape, ranks ...int) *model.Adapter {
	pair := func(inputs, outputs int) model.Pair {
		if inputs == 0 || outputs == 0 {
			return model.Pair{}
		}
		return Pair(random, inputs, outputs, ranks[random.IntN(len(ranks))])
	}
	adapter := &model.Adapter{Embedding: pair(s.Vocab, s.Hidden), Head: pair(s.Hidden, s.Vocab)}
	adapter.Layers = make([][model.Modules]model.Pair, s.Layers)
	for l := range adapter.Layers {
		for module := range model.Modules {
			outputs, inputs := s.Sizes(l, module)
			adapter.Layers[l][module] = pair(inputs, outputs)
		}
	}
	return adapter
}
