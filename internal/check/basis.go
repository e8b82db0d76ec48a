package check

import (
	"math"

	"github.com/kerf/kerf/runtime/kernel"
)

// basisTolerance bounds the cosine of two rows, and a remainder's error relative
// to its token. Rounding to f16 moves each of two rows by roundoffF16, and as
// much again is for the f16 coefficients with which the earlier rows are projected out.
const basisTolerance = 4 * roundoffF16

// remainders are a page's tokens with some rows projected out.
type remainders [][]float64

func newRemainders(vectors [][]float32) (r remainders) {
	for _, y := range vectors {
		r = append(r, multiple(1, y))
	}
	return r
}

func (r remainders) largest() (best []float64) {
	length := -1.0
	for _, y := range r {
		if own := magnitude(y); own > length {
			best, length = y, own
		}
	}
	return best
}

// projectOut returns the greatest length that a token lost.
func (r remainders) projectOut(row []float32) (taken float64) {
	length := magnitude(row)
	if length == 0 {
		return 0
	}
	for _, y := range r {
		along := inner(y, row) / length
		taken = max(taken, math.Abs(along))
		for c, value := range row {
			y[c] -= along / length * float64(value)
		}
	}
	return taken
}

// greedyBasis returns the rows that kernel.PageBasis prescribes.
func greedyBasis(vectors [][]float32, rank int) (rows [][]float32) {
	left := newRemainders(vectors)
	negligible := basisTolerance * rms(left.largest())
	for range rank {
		y, factor := left.largest(), 0.0
		if rms(y) > negligible {
			factor = 1 / rms(y)
		}
		row := rounded(kernel.F16, multiple(factor, y))
		left.projectOut(row)
		rows = append(rows, row)
	}
	return rows
}

// coefficients returns ⟨y,b⟩/D for each token y and row b, rounded to f16.
func coefficients(vectors, rows [][]float32) (all [][]float32) {
	for _, y := range vectors {
		along := make([]float64, len(rows))
		for i, row := range rows {
			along[i] = inner(y, row) / float64(len(y))
		}
		all = append(all, rounded(kernel.F16, along))
	}
	return all
}

// coefficientDoubt is how far a kernel's coefficients of y may be from those. None
// is above rms(y), and each may round the other way.
func coefficientDoubt(y []float32) float64 {
	if size := rms(y); size > 0 {
		return 2 * (roundoffF16*size + underflowF16)
	}
	return 0
}

// judgeBasis follows the kernel's own choices, so that a near tie between two
// tokens does not matter: each row must take all of a remainder that is as
// large as any.
func (v *verdict) judgeBasis(rows, vectors [][]float32) {
	left := newRemainders(vectors)
	slack := basisTolerance * magnitude(left.largest())
	for i, row := range rows {
		if size := rms(row); size != 0 && !(math.Abs(size-1) <= roundoffF16+roundoffSums) {
			v.refuse("row %d of its basis has rms %.5g", i, size)
		}
		for j, earlier := range rows[:i] {
			if cosine := inner(row, earlier) / float64(len(row)); math.Abs(cosine) > basisTolerance {
				v.refuse("rows %d and %d of its basis have cosine %.3g", j, i, cosine)
			}
		}
		largest := magnitude(left.largest())
		if taken := left.projectOut(row); taken < largest-slack {
			v.refuse("row %d of its basis takes at most %.4g of a token, and the largest remainder is %.4g", i, taken, largest)
		}
	}
}

// rebuilt returns Σ coefficient·row with the coefficients rounded to f16, and how
// far a float32 sum of each channel may be from it.
func rebuilt(along []float32, rows [][]float32) (y, errors []float64) {
	y, errors = make([]float64, len(rows[0])), make([]float64, len(rows[0]))
	for i, coefficient := range rounded(kernel.F16, along) {
		for c, value := range rows[i] {
			term := float64(coefficient) * float64(value)
			y[c], errors[c] = y[c]+term, errors[c]+roundoffScore*math.Abs(term)
		}
	}
	return y, errors
}
