package factor

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/model"
)

// leastWeight, as a share of the greatest, keeps the inverse of a weight finite.
const leastWeight = 1e-3

// chain is a train of any modes while it is fitted. Its cores are laid out as model.Train's.
type chain struct {
	*model.TrainShape
	folding
	rank  int
	cores []matrix
	// scales has, for each value of each core, about how far a unit change of it moves the weighted result.
	scales []matrix
}

// fitChain returns cores whose leading slices are all near the target at the ranks, on inputs with moments c.
func fitChain(target, c matrix, shape *model.TrainShape, ranks []int) ([]matrix, error) {
	w, err := newWeighting(c)
	if err != nil {
		return nil, err
	}
	t, err := decompose(target, c.diagonal(), shape, ranks[len(ranks)-1])
	if err != nil {
		return nil, err
	}
	t.refine(target, w, ranks)
	t.balance()
	return t.cores, nil
}

// decompose is TT-SVD of the target with its columns weighted by their inputs' energies.
// The weights are a product of one for each mode, so that the cores can take their inverses.
func decompose(target matrix, energies []float32, shape *model.TrainShape, rank int) (*chain, error) {
	t := &chain{TrainShape: shape, folding: newFolding(shape), rank: rank}
	weights := modeWeights(energies, shape.In)
	rest := t.fold(weighColumns(target, weights))
	for k := range shape.In {
		core, bond := rest, []float32{1}
		if k < len(shape.In)-1 {
			var err error
			if core, bond, rest, err = split(rest, shape.Out[k]*shape.In[k], rank); err != nil {
				return nil, err
			}
		}
		scales := newMatrix(core.rows, core.cols)
		for i := range core.data {
			weight := weights[k][i/len(bond)%shape.In[k]]
			core.data[i] /= weight
			scales.data[i] = weight * bond[i%len(bond)]
		}
		t.cores, t.scales = append(t.cores, core), append(t.scales, scales)
	}
	return t, nil
}

// split takes an orthonormal core off the front of a tensor that has a row for each place in its left bond.
// The new bond is ordered by its singular values.
func split(tensor matrix, pair, rank int) (core matrix, singular []float32, rest matrix, err error) {
	unfolded := tensor.inRows(tensor.rows * pair)
	turned := unfolded.transposed()
	vectors, squares, err := leading(unfolded.rows, rank, func(rows matrix) matrix { return dots(dots(rows, turned), unfolded) })
	if err != nil {
		return matrix{}, nil, matrix{}, err
	}
	return vectors.transposed().inRows(tensor.rows), roots(squares), dots(vectors, turned), nil
}

// roots returns positive square roots, none far below the greatest.
func roots(squares []float32) []float32 {
	least := max(leastWeight*math.Sqrt(float64(slices.Max(squares))), 0x1p-30)
	out := make([]float32, len(squares))
	for i, square := range squares {
		out[i] = float32(max(math.Sqrt(float64(square)), least))
	}
	return out
}

// modeWeights returns, for each digit of each mode, the root of its inputs' energy over the mean.
func modeWeights(energies []float32, modes []int) [][]float32 {
	total := float32(math.SmallestNonzeroFloat32)
	for _, energy := range energies {
		total += energy
	}
	weights, stride := make([][]float32, len(modes)), len(energies)
	for k, mode := range modes {
		stride /= mode
		shares := make([]float32, mode)
		for i, energy := range energies {
			shares[i/stride%mode] += energy / total * float32(mode)
		}
		weights[k] = roots(shares)
	}
	return weights
}

func weighColumns(m matrix, weights [][]float32) matrix {
	columns := matrix{1, 1, []float32{1}}
	for _, mode := range weights {
		columns = product(columns.inRows(len(columns.data)), matrix{1, len(mode), mode})
	}
	weighted := newMatrix(m.rows, m.cols)
	for i, v := range m.data {
		weighted.data[i] = v * columns.data[i%m.cols]
	}
	return weighted
}

// inSlice calls visit with the start of each run of a core's leading slice, in the slice and in the core.
func (t *chain) inSlice(k, rank int, visit func(inSlice, inCore, length int)) {
	dims, stored := t.CoreDims(k, rank), t.CoreDims(k, t.rank)
	for run := range dims[0] * dims[1] * dims[2] {
		visit(run*dims[3], run*stored[3], dims[3])
	}
}

// slice returns copies of the cores at a rank.
func (t *chain) slice(rank int) []matrix {
	cores := make([]matrix, len(t.cores))
	for k := range cores {
		dims := t.CoreDims(k, rank)
		cores[k] = newMatrix(dims[0], dims[1]*dims[2]*dims[3])
		t.inSlice(k, rank, func(to, from, length int) { copy(cores[k].data[to:to+length], t.cores[k].data[from:]) })
	}
	return cores
}

// contract returns the products of the first one, two, … cores, each with a column for each place
// in its right bond. The last is the whole tensor.
func contract(cores []matrix) []matrix {
	left, products := matrix{1, 1, []float32{1}}, make([]matrix, len(cores))
	for k, core := range cores {
		if left = product(left, core); k+1 < len(cores) {
			left = left.inRows(len(left.data) / cores[k+1].rows)
		}
		products[k] = left
	}
	return products
}

// balance gives all cores one norm, so that no result on the way is far from the size of the others.
func (t *chain) balance() {
	mean := 1.0
	for _, core := range t.cores {
		mean *= math.Pow(float64(norm(core.data)), 1/float64(len(t.cores)))
	}
	for _, core := range t.cores {
		if size := norm(core.data); size > 0 {
			for i := range core.data {
				core.data[i] *= float32(mean) / size
			}
		}
	}
}
