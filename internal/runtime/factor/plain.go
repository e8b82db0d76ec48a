package factor

import (
	"math"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/quant"
)

// fitPlain returns the two cores of U·(Uᵀ·target), where U has the leading eigenvectors of target·C·targetᵀ.
// Every leading slice then has the least error that its rank allows, on inputs with moments C.
func fitPlain(target, c matrix, rank int) ([]matrix, error) {
	turned := target.transposed()
	up, _, err := leading(target.rows, rank, func(rows matrix) matrix { return dots(dots(dots(rows, turned), c), target) })
	if err != nil {
		return nil, err
	}
	down := dots(up, turned)
	for r := range rank {
		// Both halves of a term get the same norm.
		scale := float32(math.Sqrt(float64(norm(down.row(r)))))
		blas32.Scal(scale, vector(up.row(r)))
		if scale > 0 {
			blas32.Scal(1/scale, vector(down.row(r)))
		}
	}
	return []matrix{down.transposed().inRows(1), up}, nil
}

// roundingError returns what stored codes lack of the weights that they were made from.
func roundingError(weights, stored model.Matrix) matrix {
	lack := widen(weights)
	inBands(lack.rows, func(first, count int) {
		coder, rounded := quant.NewCoder(stored.DType.StoredBits(), lack.cols), make([]float32, lack.cols)
		for row := first; row < first+count; row++ {
			coder.Code(stored, row)
			coder.Decode(rounded)
			blas32.Axpy(-1, vector(rounded), vector(lack.row(row)))
		}
	})
	return lack
}
