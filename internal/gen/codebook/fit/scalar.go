package main

import "math"

// lloydMax returns the n levels that quantise a unit Gaussian with the least
// squared error. Each cell's mean has a closed form, so it needs no samples.
func lloydMax(n int) []point {
	levels := make([]point, n)
	for i := range levels {
		levels[i][0] = quantile((float64(i) + 0.5) / float64(n))
	}
	edges := make([]float64, n+1)
	edges[0], edges[n] = math.Inf(-1), math.Inf(1)
	for range 5000 {
		for i := 1; i < n; i++ {
			edges[i] = (levels[i-1][0] + levels[i][0]) / 2
		}
		for i := range levels {
			levels[i][0] = (density(edges[i]) - density(edges[i+1])) / (below(edges[i+1]) - below(edges[i]))
		}
	}
	return levels
}

func density(x float64) float64  { return math.Exp(-x*x/2) / math.Sqrt(2*math.Pi) }
func below(x float64) float64    { return math.Erfc(-x/math.Sqrt2) / 2 }
func quantile(p float64) float64 { return math.Sqrt2 * math.Erfinv(2*p-1) }
