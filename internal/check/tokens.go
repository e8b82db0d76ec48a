package check

import (
	"math"

	"github.com/kerf/kerf/runtime/kernel"
)

// The two kernels that attend. Decode multiplies exact levels, and scales the sums
// in float32. Prefill first expands compressed keys and values to f16, as restore does.
const (
	byDecode = iota
	byPrefill
)

// storedToken is a token as one of them reads it. The references round where the
// kernels do, since a tolerance that covered that rounding would hide real faults.
type storedToken struct {
	// key has the coefficients of basis, if that is set.
	key, value []float32
	basis      [][]float32
	// keyDoubts, if set, is how far each channel of the kernel's key may be from key.
	keyDoubts []float32
	// lengths is by side. They count offsets apart if the kernel sums them apart.
	lengths [2]float64
	// valueOffsets is the length of the offsets that are summed apart from the values.
	valueOffsets float64
	// weightCode is the type of the weights that multiply the value.
	weightCode kernel.Code
}

func readToken(readers [2]*sideReader, index, reader int) *storedToken {
	keys, values := readers[keySide], readers[valueSide]
	token := &storedToken{weightCode: kernel.BF16}
	if !values.format.Compressed() {
		token.weightCode = values.format.Code
	}
	var keyOffsets float64
	token.key, keyOffsets = keys.numbers(index)
	token.value, token.valueOffsets = values.numbers(index)
	if reader == byPrefill {
		token.expandKey(keys)
		token.weightCode = values.format.ExactCode()
		token.value = rounded(token.weightCode, token.value)
		keyOffsets, token.valueOffsets = 0, 0
	} else if len(keys.rows) > 0 {
		token.basis = keys.rows
	}
	token.lengths = [2]float64{magnitude(token.key) + 2*keyOffsets, magnitude(token.value)}
	return token
}

func (token *storedToken) expandKey(keys *sideReader) {
	if len(keys.rows) > 0 {
		token.key, token.keyDoubts = roundedWithDoubt(rebuilt(token.key, keys.rows))
	} else {
		token.key = rounded(keys.format.ExactCode(), token.key)
	}
}

// roundedWithDoubt rounds x to f16. The doubts are zero but where a number that is
// off by its error would round to another.
func roundedWithDoubt(x, errors []float64) (y, doubts []float32) {
	round := func(x float64) float32 { return fromHalf(kernel.F16, toHalf(kernel.F16, x)) }
	y, doubts = make([]float32, len(x)), make([]float32, len(x))
	for i := range x {
		y[i], doubts[i] = round(x[i]), round(x[i]+errors[i])-round(x[i]-errors[i])
	}
	return y, doubts
}

// scorer scores tokens against one query.
type scorer struct {
	query  []float64
	length float64
	// projections are those of the query on basis, rounded to f16.
	basis               [][]float32
	projections, doubts []float32
}

// score returns a token's score, and how far a kernel's may be from it.
func (s *scorer) score(token *storedToken) (score, doubt float64) {
	if token.basis == nil {
		doubt = roundoffScore*s.length*token.lengths[keySide] + absoluteInner(token.keyDoubts, s.query)
		return inner(s.query, token.key), doubt
	}
	if s.basis == nil || &s.basis[0] != &token.basis[0] {
		s.project(token.basis)
	}
	doubt = roundoffScore*magnitude(s.projections)*token.lengths[keySide] + absoluteInner(s.doubts, token.key)
	return inner(s.projections, token.key), doubt
}

func (s *scorer) project(basis [][]float32) {
	along, errors := make([]float64, len(basis)), make([]float64, len(basis))
	for i, row := range basis {
		along[i], errors[i] = inner(s.query, row), roundoffScore*s.length*magnitude(row)
	}
	s.basis = basis
	s.projections, s.doubts = roundedWithDoubt(along, errors)
}

func absoluteInner[T float32 | float64](x []float32, y []T) (sum float64) {
	for i, value := range x {
		sum += math.Abs(float64(value) * float64(y[i]))
	}
	return sum
}
