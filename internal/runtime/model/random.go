package model

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/kerf/kerf/internal/half"
)

const (
	windowAlign = 64
	// windowSlack lets even the largest matrices start at different places.
	windowSlack = 1 << 20
	// streamBytes of a buffer come from one generator, so that cores can share the work.
	streamBytes = 32 << 20
	// correctionSize is what a random train adds to a matrix, as a share of that.
	correctionSize = 1.0 / 8
)

// Random returns seeded bf16 weights that keep activations near unit size. The
// matrices are windows of one buffer, so the host holds little more than the
// largest of them. Trains are drawn last, so corrections leave the other weights as they were.
func Random(shape *Shape, seed uint64) *Weights {
	source := rand.NewPCG(seed, 0)
	random := rand.New(source)
	buffer := gaussianBF16(source, int(sharedBytes(shape)), 0, 1/math.Sqrt(float64(shape.Hidden)))
	weights := llamaWeights(shape, func(_ string, dims ...int) Matrix {
		if len(dims) == 1 {
			return newMatrix(dims, BF16, gaussianBF16(source, BF16.Size()*dims[0], 1, 0.1))
		}
		size := BF16.Size() * dims[0] * dims[1]
		start := windowAlign * random.IntN((len(buffer)-size)/windowAlign)
		return newMatrix(dims, BF16, buffer[start:start+size:start+size])
	})
	return shape.addTrains(weights, func(at Place, core int, dims []int) Matrix {
		// A core sums over its left bond and its input mode.
		deviation := 1 / math.Sqrt(float64(dims[0]*dims[2]))
		if core == 0 && !shape.Replaced(at.Layer, at.Module) {
			deviation *= correctionSize
		}
		m := newMatrix(dims, BF16, nil)
		m.Data = gaussianBF16(source, BF16.Size()*m.Rows*m.Cols, 0, deviation)
		return m
	})
}

// RandomBytes returns about how much Random allocates.
func RandomBytes(shape *Shape) int64 {
	return sharedBytes(shape) + int64(BF16.Size())*shape.TrainParameters(shape.TopRank())
}

func sharedBytes(shape *Shape) int64 {
	rows := max(shape.Vocab, shape.Intermediate, shape.Heads*shape.HeadDim)
	return int64(BF16.Size())*int64(rows)*int64(shape.Hidden) + windowSlack
}

// gaussianBF16 draws from 256 quantiles, so one random word makes eight values.
func gaussianBF16(source *rand.PCG, size int, mean, deviation float64) []byte {
	var quantiles [256]uint64
	for i := range quantiles {
		normal := math.Sqrt2 * math.Erfinv((float64(i)+0.5)/128-1)
		quantiles[i] = uint64(half.BF16(float32(mean + deviation*normal)))
	}
	four := func(bits uint64) uint64 {
		return quantiles[byte(bits)] | quantiles[byte(bits>>8)]<<16 | quantiles[byte(bits>>16)]<<32 | quantiles[byte(bits>>24)]<<48
	}
	fill := func(rest []byte, source *rand.PCG) {
		for ; len(rest) >= 16; rest = rest[16:] {
			bits := source.Uint64()
			binary.LittleEndian.PutUint64(rest, four(bits))
			binary.LittleEndian.PutUint64(rest[8:], four(bits>>32))
		}
	}
	data := make([]byte, (size+15)&^15)
	first := min(len(data), streamBytes)
	var filling sync.WaitGroup
	for part := range slices.Chunk(data[first:], streamBytes) {
		high, low := source.Uint64(), source.Uint64()
		filling.Go(func() { fill(part, rand.NewPCG(high, low)) })
	}
	fill(data[:first], source)
	filling.Wait()
	return data[:size:size]
}

// Outline returns weights that have their sizes and no data.
func (s *Shape) Outline() *Weights {
	weights := llamaWeights(s, func(_ string, dims ...int) Matrix { return newMatrix(dims, BF16, nil) })
	return s.addTrains(weights, func(_ Place, _ int, dims []int) Matrix { return newMatrix(dims, BF16, nil) })
}

// Parameters returns the number of weights, with the trains at their top rank and a tied head counted once.
func (s *Shape) Parameters() int64 {
	total := s.TrainParameters(s.TopRank())
	llamaWeights(s, func(_ string, dims ...int) Matrix {
		m := newMatrix(dims, BF16, nil)
		total += int64(m.Rows) * int64(m.Cols)
		return m
	})
	return total
}

// RandomAdapter returns seeded pairs of one rank for every module of every layer, which change results a little.
func RandomAdapter(shape *Shape, rank int, seed uint64) *Adapter {
	source := rand.NewPCG(seed, 1)
	normal := func(rows, cols int) Matrix {
		return newMatrix([]int{rows, cols}, BF16, gaussianBF16(source, BF16.Size()*rows*cols, 0, 1/math.Sqrt(float64(cols))))
	}
	a := &Adapter{Layers: make([][Modules]Pair, shape.Layers)}
	for l := range a.Layers {
		for module := range Modules {
			outputs, inputs := shape.Sizes(module)
			a.Layers[l][module] = Pair{Down: normal(rank, inputs), Up: normal(outputs, rank), Scale: correctionSize}
		}
	}
	return a
}
