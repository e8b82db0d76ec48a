package codebook

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestGridsListTheNearestEntry(t *testing.T) {
	all, err := tables()
	if err != nil {
		t.Fatal(err)
	}
	for _, table := range slices.DeleteFunc(slices.Clone(all), func(t Table) bool { return t.Dims > 2 }) {
		entries, dims := table.values(), table.Dims
		g, random := NewGrid(entries, dims), rand.New(rand.NewPCG(1, 2))
		t.Logf("%d bits, %d dims: side %d, step %.3f, lists of %d", table.IndexBits, dims, g.Side, g.Step, g.Length())
		for i := range 20000 {
			x, cell := make([]float64, dims), 0
			for d := range x {
				x[d] = random.NormFloat64() * []float64{1, 2, 5, 1e4}[i%4]
				cell = cell*g.Side + int(min(max(math.Floor(x[d]/g.Step+float64(g.Side)/2), 0), float64(g.Side-1)))
			}
			distances := make([]float64, len(entries)/dims)
			for e, c := range entries {
				distances[e/dims] += (x[e%dims] - float64(c)) * (x[e%dims] - float64(c))
			}
			if nearest := slices.Index(distances, slices.Min(distances)); !slices.Contains(g.Candidates[cell], byte(nearest)) {
				t.Fatalf("%d bits: entry %d is nearest to %v, whose cell lists %v", table.IndexBits, nearest, x, g.Candidates[cell])
			}
		}
	}
}
