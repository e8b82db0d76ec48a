package main

import (
	"cmp"
	"math"
	"slices"
)

// point is a vector of up to four values; the unused ones are zero.
type point [4]float64

func (p *point) distance(q *point) float64 {
	a, b, c, d := p[0]-q[0], p[1]-q[1], p[2]-q[2], p[3]-q[3]
	return a*a + b*b + c*c + d*d
}

type sample struct {
	at     point
	weight float64
	cell   int // the nearest entry when last seen
}

const (
	samplesPerEntry = 4096
	// Moving past a cell's mean speeds Lloyd's iteration, and converges below 2.
	overshoot = 1.8
)

// fitVectors returns n entries and their squared error per value. Batches grow
// as it goes: the noise of the small ones shakes the entries out of poor minima.
func fitVectors(n, dims, rounds int) ([]point, float64) {
	// At high rates the best entries are spread as a Gaussian of this deviation.
	spread := math.Sqrt(float64(dims+2) / float64(dims))
	entries := make([]point, n)
	for i := range entries {
		entries[i] = halton(i+1, dims, spread)
	}
	pool := gaussianSamples(n*samplesPerEntry, dims, spread)
	for size := 16 * n; size <= len(pool)/8; size *= 2 {
		for round := range rounds {
			first := round * size % len(pool)
			lloyd(entries, pool[first:first+size], overshoot)
		}
	}
	for range rounds / 10 {
		lloyd(entries, pool, overshoot)
	}
	lloyd(entries, pool, 1)
	return entries, lloyd(entries, pool, 1) / float64(dims)
}

// gaussianSamples draws from a wider Gaussian, so that outer cells get as many
// samples as inner ones, and weights them back to a unit one.
func gaussianSamples(count, dims int, spread float64) []sample {
	samples := make([]sample, count)
	for i := range samples {
		p := halton(i+1, dims, spread)
		samples[i] = sample{at: p, weight: math.Exp(p.distance(&point{}) * (1/(spread*spread) - 1) / 2)}
	}
	return samples
}

// halton returns point i of a sequence that covers a Gaussian evenly.
func halton(i, dims int, deviation float64) point {
	var p point
	for d, base := range []int{2, 3, 5, 7}[:dims] {
		u, digit := 0.0, 1.0
		for rest := i; rest > 0; rest /= base {
			digit /= float64(base)
			u += digit * float64(rest%base)
		}
		p[d] = deviation * quantile(u)
	}
	return p
}

// lloyd moves each entry by step times the way to its cell's mean, and returns
// the mean squared distance before the move.
func lloyd(entries []point, samples []sample, step float64) float64 {
	around := neighbours(entries)
	sums := make([]point, len(entries))
	weights := make([]float64, len(entries))
	var loss, total float64
	for i := range samples {
		s := &samples[i]
		loss += s.weight * s.assign(entries, around)
		total += s.weight
		weights[s.cell] += s.weight
		for d, x := range s.at {
			sums[s.cell][d] += s.weight * x
		}
	}
	for i, w := range weights {
		if w == 0 {
			continue
		}
		for d, sum := range sums[i] {
			entries[i][d] += step * (sum/w - entries[i][d])
		}
	}
	return loss / total
}

type neighbour struct {
	index    int
	distance float64
}

// neighbours lists, for each entry, all entries from the nearest to the farthest.
func neighbours(entries []point) [][]neighbour {
	around := make([][]neighbour, len(entries))
	for i := range entries {
		around[i] = make([]neighbour, len(entries))
		for j := range entries {
			around[i][j] = neighbour{j, entries[i].distance(&entries[j])}
		}
		slices.SortFunc(around[i], func(a, b neighbour) int { return cmp.Compare(a.distance, b.distance) })
	}
	return around
}

// assign finds the sample's nearest entry and returns its squared distance. By
// the triangle inequality, that entry is within twice the distance of the last one.
func (s *sample) assign(entries []point, around [][]neighbour) float64 {
	least := s.at.distance(&entries[s.cell])
	reach := 4 * least
	for _, n := range around[s.cell] {
		if n.distance > reach {
			break
		}
		if d := s.at.distance(&entries[n.index]); d < least {
			least, s.cell = d, n.index
		}
	}
	return least
}
