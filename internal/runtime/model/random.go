package model

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/kerf/kerf/internal/half"
)

const (
	windowAlign = 64
	// windowSlack lets even the largest matrices start at different places.
	windowSlack = 1 << 20
	// streamBytes of a buffer come from one generator, so that cores can share the work.
	streamBytes = 32 << 20
	// biasSize is small beside the gaps between a router's scores, so that no expert is favoured.
	biasSize = 1.0 / 256
	// Attention makes the rows of a sequence alike, and they would then pick the same few experts.
	// So in a model with experts, its input is this small.
	routedAttentionSize = 1.0 / 32
	// correctionSize is what a random train adds to a matrix, as a share of that.
	correctionSize = 1.0 / 8
)

// Random returns seeded weights, bf16 unless the shape is quantised, that keep activations near unit size. The
// matrices are windows of one buffer, so the host holds little more than the
// largest of them. Trains are drawn last, so corrections leave the other weights as they were.
func Random(shape *Shape, seed uint64) *Weights {
	source := rand.NewPCG(seed, 0)
	random := rand.New(source)
	buffer := gaussianBF16(source, int(sharedBytes(shape)), 0, 1/math.Sqrt(float64(shape.Hidden)))
	taken, codes := map[int]bool{}, newCodeSeeder(shape, seed)
	return shape.build(func(t slot) Matrix {
		if shape.Quantization.covers(&t) {
			return codes.draw(&t)
		}
		size := BF16.Size() * int(t.count())
		switch t.role {
		case gain:
			mean := 1.0
			if shape.Routing.Count > 0 && strings.HasSuffix(t.name, ".input_layernorm.weight") {
				mean = routedAttentionSize
			}
			return newMatrix(t.dims, BF16, gaussianBF16(source, size, mean, mean/10))
		case bias:
			return newMatrix(t.dims, BF16, gaussianBF16(source, size, 0, biasSize))
		case core:
			// A core sums over its left bond and its input mode.
			deviation := 1 / math.Sqrt(float64(t.dims[0]*t.dims[2]))
			if t.index == 0 && !shape.Replaced(t.place.Layer, t.place.Module) {
				deviation *= correctionSize
			}
			return newMatrix(t.dims, BF16, gaussianBF16(source, size, 0, deviation))
		}
		for {
			if start := windowAlign * random.IntN((len(buffer)-size)/windowAlign); t.stack == nil || !taken[start] {
				taken[start] = t.stack != nil || taken[start]
				return newMatrix(t.dims, BF16, buffer[start:start+size:start+size])
			}
		}
	})
}

// RandomBytes returns about how much Random allocates.
func RandomBytes(shape *Shape) int64 {
	_, scales := shape.Coded()
	return sharedBytes(shape) + scales + int64(BF16.Size())*shape.TrainParameters(shape.TopRank())
}

// sharedBytes leaves room for twice as many windows as there are experts' matrices.
func sharedBytes(shape *Shape) int64 {
	largest, experts := int64(0), int64(0)
	shape.walk(&Weights{}, func(t slot, _ *Matrix) {
		if t.role != core {
			largest = max(largest, t.count())
		}
		if t.stack != nil {
			experts++
		}
	})
	return int64(BF16.Size())*largest + windowSlack + 2*experts*windowAlign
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

// RandomAdapter returns seeded pairs of one rank for every module of every layer, which change results a little.
func RandomAdapter(shape *Shape, rank int, seed uint64) *Adapter {
	source := rand.NewPCG(seed, 1)
	normal := func(rows, cols int) Matrix {
		return newMatrix([]int{rows, cols}, BF16, gaussianBF16(source, BF16.Size()*rows*cols, 0, 1/math.Sqrt(float64(cols))))
	}
	a := &Adapter{Layers: make([][Modules]Pair, shape.Layers)}
	for l := range a.Layers {
		for module := range Modules {
			if outputs, inputs := shape.Sizes(l, module); outputs > 0 {
				a.Layers[l][module] = Pair{Down: normal(rank, inputs), Up: normal(outputs, rank), Scale: correctionSize}
			}
		}
	}
	return a
}
