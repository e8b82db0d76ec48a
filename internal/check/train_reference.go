package check

import (
	"slices"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/model"
)

// denseTrainValues is the most weights, times the rank, that a reference reconstructs.
const denseTrainValues = 1 << 18

// wideTrain is a train in float64. A core is [left bond][output mode][input mode][right bond], flattened.
type wideTrain struct {
	model.TrainShape
	rank  int
	cores [][]float64
}

func (t *wideTrain) inputs() int  { return intmath.Product(t.In) }
func (t *wideTrain) outputs() int { return intmath.Product(t.Out) }

// narrowest returns the fewest numbers that a row becomes on its way, from either end.
func (t *wideTrain) narrowest(rank int) int {
	least := t.outputs()
	for k := 1; k < len(t.cores); k++ {
		forward, backward := intmath.Product(t.Out[:k])*intmath.Product(t.In[k:]), intmath.Product(t.In[:k])*intmath.Product(t.Out[k:])
		least = min(least, rank*forward, rank*backward)
	}
	return least
}

// bond returns the values of a core at three indices, along the right bond and up to a rank.
func (t *wideTrain) bond(core, left, out, in, rank int) []float64 {
	dims := t.CoreDims(core, t.rank)
	return t.cores[core][((left*dims[1]+out)*dims[2]+in)*dims[3]:][:min(rank, dims[3])]
}

// apply returns the product of x with the train's leading slice of that rank.
func (t *wideTrain) apply(x []float64, rank int) []float64 {
	if t.inputs()*t.outputs()*rank > denseTrainValues {
		return t.contract(x, rank)
	}
	return t.applyDense(x, rank)
}

func (t *wideTrain) applyDense(x []float64, rank int) []float64 {
	y := make([]float64, t.outputs())
	for output := range y {
		for input, value := range x {
			y[output] += t.weight(output, input, rank) * value
		}
	}
	return y
}

// weight reconstructs one entry of the matrix.
func (t *wideTrain) weight(output, input, rank int) float64 {
	if rank == 0 {
		return 0
	}
	vector := []float64{1}
	for core := range t.cores {
		out, in := output/intmath.Product(t.Out[core+1:])%t.Out[core], input/intmath.Product(t.In[core+1:])%t.In[core]
		next := make([]float64, t.CoreDims(core, rank)[3])
		for left, factor := range vector {
			for right, value := range t.bond(core, left, out, in, rank) {
				next[right] += factor * value
			}
		}
		vector = next
	}
	return vector[0]
}

// contract is applyDense without the matrix. Its state is [outputs so far][inputs still to sum][bond].
func (t *wideTrain) contract(x []float64, rank int) []float64 {
	state, done := x, 1
	for core := range t.cores {
		dims, rest := t.CoreDims(core, rank), intmath.Product(t.In[core+1:])
		lefts, outs, ins, rights := dims[0], dims[1], dims[2], dims[3]
		next, stored := make([]float64, done*outs*rest*rights), t.CoreDims(core, t.rank)[3]
		for i, factor := range state {
			left, later, in, earlier := i%lefts, i/lefts%rest, i/lefts/rest%ins, i/lefts/rest/ins
			values := t.cores[core][(left*outs*ins+in)*stored:]
			for out := range outs {
				sums := next[((earlier*outs+out)*rest+later)*rights:]
				for right, value := range values[out*ins*stored:][:rights] {
					sums[right] += factor * value
				}
			}
		}
		state, done = next, done*outs
	}
	return state
}

// squared returns the train whose values are the squares of this one's.
func (t *wideTrain) squared() *wideTrain {
	result := &wideTrain{TrainShape: t.TrainShape, rank: t.rank}
	for _, core := range t.cores {
		result.cores = append(result.cores, squaresOf(core))
	}
	return result
}

func (t *wideTrain) encode() *model.Train {
	train := &model.Train{TrainShape: t.TrainShape, Rank: t.rank}
	for core, values := range t.cores {
		rows := slices.Collect(slices.Chunk(values, len(values)/t.CoreDims(core, t.rank)[0]))
		train.Cores = append(train.Cores, encodeFloats(rows, model.BF16))
	}
	return train
}

func squaresOf(values []float64) []float64 {
	squares := make([]float64, len(values))
	for i, x := range values {
		squares[i] = x * x
	}
	return squares
}
