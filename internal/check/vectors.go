package check

import (
	"cmp"
	"math"
	"slices"
)

func inner[X, Y float32 | float64](x []X, y []Y) (sum float64) {
	for i, value := range y[:len(x)] {
		sum += float64(x[i]) * float64(value)
	}
	return sum
}

func magnitude[T float32 | float64](x []T) float64 { return math.Sqrt(inner(x, x)) }

// distance returns how far the start of got lies from want.
func distance(got, want []float64) float64 {
	var squares float64
	for i, x := range want {
		squares += (got[i] - x) * (got[i] - x)
	}
	return math.Sqrt(squares)
}

func multiple[T float32 | float64](factor float64, x []T) []float64 {
	y := make([]float64, len(x))
	for i := range x {
		y[i] = factor * float64(x[i])
	}
	return y
}

// ranking returns the indices from the highest value down, the lower one first among equals.
func ranking(values []float64) []int {
	order := make([]int, len(values))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(values[b], values[a]), a-b) })
	return order
}
