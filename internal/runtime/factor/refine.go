package factor

import (
	"math"

	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/optimize"
)

const (
	// weightingRank is how many directions of the moments the refinement takes in full.
	weightingRank = 64
	// refineEvaluations bounds the time of a refinement.
	refineEvaluations = 40
)

// weighting is moments as directionsᵀ·directions plus a diagonal, which is far cheaper to multiply by.
type weighting struct {
	directions, turned matrix
	diagonal           []float32
}

func newWeighting(c matrix) (*weighting, error) {
	directions, energies, err := leading(c.rows, weightingRank, func(rows matrix) matrix { return dots(rows, c) })
	if err != nil {
		return nil, err
	}
	for i, energy := range energies {
		blas32.Scal(float32(math.Sqrt(float64(energy))), vector(directions.row(i)))
	}
	w := &weighting{directions: directions, turned: directions.transposed(), diagonal: c.diagonal()}
	for i := range w.diagonal {
		covered := norm(w.turned.row(i))
		w.diagonal[i] = max(w.diagonal[i]-covered*covered, 0)
	}
	return w, nil
}

// weigh returns the mean squared error that a matrix's error gives its results, and half its gradient.
func (w *weighting) weigh(gap matrix) (loss float64, slope matrix) {
	slope = dots(dots(gap, w.directions), w.turned)
	for i := range gap.rows {
		row := slope.row(i)
		for j, v := range gap.row(i) {
			row[j] += v * w.diagonal[j]
			loss += float64(row[j]) * float64(v)
		}
	}
	return loss, slope
}

// refine lowers the product of the weighted errors at all the ranks, by L-BFGS over all cores at once. TT-SVD
// sees only the top rank and the inputs' energies; this also orders the bonds, and uses the inputs' correlations.
func (t *chain) refine(target matrix, w *weighting, ranks []int) {
	var start []float64
	for k, core := range t.cores {
		for i, v := range core.data {
			start = append(start, float64(v*t.scales[k].data[i]))
		}
	}
	// The method asks for each point's gradient right after its value.
	var gradient []float64
	best, least := start, math.Inf(1)
	problem := optimize.Problem{
		Func: func(x []float64) (loss float64) {
			t.set(x)
			if loss, gradient = t.nestedLoss(target, w, ranks); loss < least {
				best, least = append([]float64(nil), x...), loss
			}
			return loss
		},
		Grad: func(dst, _ []float64) { copy(dst, gradient) },
	}
	// A line search that float32 stalls is an error, and the best point so far still stands.
	_, _ = optimize.Minimize(problem, start, &optimize.Settings{FuncEvaluations: refineEvaluations}, &optimize.LBFGS{})
	t.set(best)
}

// set takes the cores from scaled values.
func (t *chain) set(x []float64) {
	for k, core := range t.cores {
		for i := range core.data {
			core.data[i] = float32(x[i]) / t.scales[k].data[i]
		}
		x = x[len(core.data):]
	}
}

// nestedLoss returns the sum of the errors' logarithms, and its gradient by the scaled values.
func (t *chain) nestedLoss(target matrix, w *weighting, ranks []int) (total float64, gradient []float64) {
	gradient = make([]float64, t.Parameters(t.rank))
	for _, rank := range ranks {
		loss, slopes := t.lossAt(target, w, rank)
		loss = max(loss, math.SmallestNonzeroFloat32)
		total += math.Log(loss)
		rest := gradient
		for k, slope := range slopes {
			t.inSlice(k, rank, func(from, to, length int) {
				for i := range length {
					rest[to+i] += 2 / loss * float64(slope.data[from+i]/t.scales[k].data[to+i])
				}
			})
			rest = rest[len(t.cores[k].data):]
		}
	}
	return total, gradient
}

// lossAt returns the weighted error at a rank, and half its gradient by each core's slice.
func (t *chain) lossAt(target matrix, w *weighting, rank int) (loss float64, slopes []matrix) {
	cores := t.slice(rank)
	products := contract(cores)
	gap := t.unfold(products[len(cores)-1])
	blas32.Axpy(-1, vector(target.data), vector(gap.data))
	loss, slope := w.weigh(gap)
	slope, slopes = t.fold(slope), make([]matrix, len(cores))
	for k := len(cores) - 1; k > 0; k-- {
		slope = slope.inRows(products[k-1].rows)
		slopes[k] = product(products[k-1].transposed(), slope)
		slope = dots(slope, cores[k])
	}
	slopes[0] = slope
	return loss, slopes
}
