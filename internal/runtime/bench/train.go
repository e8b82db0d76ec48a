package bench

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/runtime/chain"
	"github.com/kerf/kerf/internal/runtime/dense"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/runtime/kernel"
)

// TrainLayers is how many trains a graph runs in turn, each with cores at its own address.
const TrainLayers = 256

// TrainCase is a batch for a tensor train.
type TrainCase struct {
	Shape   model.TrainShape
	TopRank int
	Rows    int
	// Ranks are dealt to the rows in turn.
	Ranks []int
}

// TrainResult is the time of one train.
type TrainResult struct {
	Ranks        []int   `json:"ranks"`
	Rows         int     `json:"rows"`
	Layers       int     `json:"layers"`
	Microseconds float64 `json:"microseconds"`
}

func (r TrainResult) String() string {
	return fmt.Sprintf("ranks %v %5d rows  %8.2f µs", r.Ranks, r.Rows, r.Microseconds)
}

// Train returns the median of so many measurements, on seeded cores and activations.
func Train(device TimedDevice, k *chain.Kernel, c TrainCase, layers, repeats int) (result TrainResult, err error) {
	memory := &allocations{device: device}
	defer func() { err = errors.Join(err, memory.Close()) }()
	random := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // repeatable data
	inputs, outputs := 1, 1
	for core := range c.Shape.In {
		inputs, outputs = inputs*c.Shape.In[core], outputs*c.Shape.Out[core]
	}
	rows := lowrank.Rows{Count: c.Rows, Stride: dense.Padded(inputs)}
	rows.X, rows.Ranks = memory.upload(gaussianBF16(random, c.Rows*rows.Stride, 1)), memory.upload(c.rowRanks())
	to := lowrank.Target{Out: memory.alloc(4 * int64(c.Rows*outputs)), Stride: outputs, Step: 1}
	packed := k.Pack(c.randomTrain(random))
	cores := make([]kernel.Ptr, layers)
	for i := range cores {
		cores[i] = memory.upload(packed)
	}
	if memory.err != nil {
		return result, memory.err
	}
	elapsed, err := timeGraph(device, repeats, func() (err error) {
		for _, layer := range cores {
			err = errors.Join(err, k.Launch(layer, rows, to))
		}
		return err
	})
	return TrainResult{Ranks: c.Ranks, Rows: c.Rows, Layers: layers, Microseconds: elapsed.Seconds() * 1e6 / float64(layers)}, err
}

func (c TrainCase) rowRanks() (data []byte) {
	for row := range c.Rows {
		data = binary.LittleEndian.AppendUint32(data, uint32(c.Ranks[row%len(c.Ranks)]))
	}
	return data
}

func (c TrainCase) randomTrain(random *rand.Rand) *model.Train {
	train := &model.Train{TrainShape: c.Shape, Rank: c.TopRank}
	for core := range c.Shape.In {
		dims := c.Shape.CoreDims(core, c.TopRank)
		m := model.Matrix{Rows: dims[0], Cols: dims[1] * dims[2] * dims[3], DType: model.BF16}
		m.Data = gaussianBF16(random, m.Rows*m.Cols, 1/math.Sqrt(float64(dims[0]*dims[2])))
		train.Cores = append(train.Cores, m)
	}
	return train
}

func gaussianBF16(random *rand.Rand, count int, deviation float64) []byte {
	data := make([]byte, 2*count)
	for value := range slices.Chunk(data, 2) {
		binary.LittleEndian.PutUint16(value, half.BF16(float32(random.NormFloat64()*deviation)))
	}
	return data
}
