package check

import (
	"math"
	"math/rand/v2"

	"github.com/kerf/kerf/internal/runtime/kvplan"
)

// drawKeyMap returns a dense map with no symmetry, whose condition number is at most
// four: a gain for each channel, a reflection, and a shuffle.
func drawKeyMap(rng *rand.Rand, dim int, meanSize float64) *kvplan.KeyMap {
	m := &kvplan.KeyMap{Mean: make([]float32, dim), Keys: make([]float32, 0, dim*dim), Queries: make([]float32, 0, dim*dim)}
	normal, order := make([]float64, dim), rng.Perm(dim)
	for i := range normal {
		normal[i], m.Mean[i] = rng.NormFloat64(), float32(meanSize*rng.NormFloat64())
	}
	normal = multiple(1/magnitude(normal), normal)
	for i := range dim {
		gain := math.Exp2(2*rng.Float64() - 1)
		for _, j := range order {
			x := -2 * normal[i] * normal[j]
			if i == j {
				x++
			}
			m.Keys, m.Queries = append(m.Keys, float32(x*gain)), append(m.Queries, float32(x/gain))
		}
	}
	return m
}

// rowTimes returns the row vector x times a row-major square matrix.
func rowTimes(x []float64, matrix []float32) []float64 {
	y := make([]float64, len(x))
	for i, factor := range x {
		for j, value := range matrix[i*len(y):][:len(y)] {
			y[j] += factor * float64(value)
		}
	}
	return y
}

func mappedKey(m *kvplan.KeyMap, key []float64) []float64 {
	if m == nil {
		return key
	}
	centred := make([]float64, len(key))
	for i := range key {
		centred[i] = key[i] - float64(m.Mean[i])
	}
	return rowTimes(centred, m.Keys)
}

func mappedQuery(m *kvplan.KeyMap, query []float64) []float64 {
	if m == nil {
		return query
	}
	return rowTimes(query, m.Queries)
}

// unmappedKey undoes mappedKey.
func unmappedKey(m *kvplan.KeyMap, mapped []float64) []float64 {
	if m == nil {
		return mapped
	}
	key := make([]float64, len(mapped))
	for i := range key {
		key[i] = inner(mapped, m.Queries[i*len(key):]) + float64(m.Mean[i])
	}
	return key
}
