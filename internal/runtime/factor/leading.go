package factor

import (
	"errors"
	"math"
	"math/rand/v2"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"
	"gonum.org/v1/gonum/mat"

	"github.com/kerf/kerf/internal/vec"
)

const (
	// spareVectors beyond those wanted speed the convergence of the last ones.
	spareVectors = 32
	iterations   = 5
)

var errNotFinite = errors.New("its weights or inputs are not finite; the checkpoint may be damaged")

// leading returns, as rows, the count eigenvectors with the greatest eigenvalues of a positive
// semi-definite operator, by subspace iteration. Those past the operator's rank may be zero.
func leading(size, count int, apply func(rows matrix) matrix) (vectors matrix, values []float32, err error) {
	basis := newMatrix(min(count+spareVectors, size), size)
	random := rand.New(rand.NewPCG(uint64(size), uint64(count)))
	for i := range basis.data {
		basis.data[i] = float32(random.NormFloat64())
	}
	for range iterations {
		basis = apply(basis)
		orthonormalize(basis)
	}
	rotation, values, err := eigen(dots(apply(basis), basis), count)
	if err != nil {
		return matrix{}, nil, err
	}
	return product(rotation, basis), values, nil
}

// orthonormalize is Gram-Schmidt done twice. A row that the second pass still shrinks
// much lay in the span of those before it, and becomes zero.
func orthonormalize(m matrix) {
	overlaps := make([]float32, m.rows)
	for i := range m.rows {
		row, before := m.band(i, 1), m.band(0, i)
		var norms [2]float32
		for pass := range norms {
			if i > 0 {
				project(vec.Grid{Data: overlaps, Stride: i}, row, before)
				blas32.Gemv(blas.Trans, -1, before.general(), vector(overlaps[:i]), 1, vector(row.data))
			}
			norms[pass] = norm(row.data)
		}
		if norms[1] <= norms[0]/2 || norms[1] < 0x1p-100 {
			clear(row.data)
		} else {
			blas32.Scal(1/norms[1], vector(row.data))
		}
	}
}

func norm(values []float32) float32 {
	sum := 0.0
	for _, v := range values {
		sum += float64(v) * float64(v)
	}
	return float32(math.Sqrt(sum))
}

// eigen returns the leading eigenvectors of a small symmetric matrix as count rows, padded with zeros.
func eigen(m matrix, count int) (vectors matrix, values []float32, err error) {
	wide := make([]float64, len(m.data))
	for i, v := range m.data {
		if wide[i] = float64(v); math.IsNaN(wide[i]) || math.IsInf(wide[i], 0) {
			return matrix{}, nil, errNotFinite
		}
	}
	var solver mat.EigenSym
	if !solver.Factorize(mat.NewSymDense(m.rows, wide), true) {
		return matrix{}, nil, errors.New("the eigenvalues did not converge")
	}
	var columns mat.Dense
	solver.VectorsTo(&columns)
	rising := solver.Values(nil)
	vectors, values = newMatrix(count, m.rows), make([]float32, count)
	for i := range min(count, m.rows) {
		values[i] = float32(max(rising[m.rows-1-i], 0))
		for j := range m.rows {
			vectors.row(i)[j] = float32(columns.At(j, m.rows-1-i))
		}
	}
	return vectors, values, nil
}
