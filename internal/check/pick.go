package check

import (
	"math"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/lowrank"
	"github.com/kerf/kerf/internal/runtime/model"
)

// checkPick tries entropies on both sides of each threshold, between rows of fixed rank.
func checkPick(c *testCase, kernels *lowrank.Kernels) {
	const rows = 131
	ladder, packed := batch.Ladder{{Rank: 4}, {Above: 1.2, Rank: 8}, batch.MaxRungs - 1: {Above: 2.5, Rank: 16}}, make([]byte, lowrank.LadderBytes)
	lowrank.PutLadder(packed, &ladder)
	above := func(x float32) float64 { return float64(math.Nextafter32(x, 3)) }
	entropies, picked := []float64{0, 1.2, above(1.2), 2.5, above(2.5), math.NaN()}, []int{4, 4, 8, 8, 16, 4}
	var records [][]float64
	for _, entropy := range entropies {
		records = append(records, []float64{entropy, 9})
	}
	wanted, want := make([]int, rows), make([]int, rows)
	for row := range wanted {
		if wanted[row], want[row] = row/2, row/2; row%2 == 1 {
			wanted[row], want[row] = int(batch.Placeholder(row/2%len(picked))), picked[row/2%len(picked)]
		}
	}
	out := c.list(1, rows)
	pick := lowrank.Pick{
		Ranks: out.Ptr, Wanted: c.indices(wanted), Ladder: c.input(packed),
		Entropies: c.floats(records, model.F32), EntropyBytes: 8, Rows: rows,
	}
	c.do(func() error { return kernels.PickRanks(pick) })
	for row, rank := range c.records(out)[0] {
		c.expect("the rank of row", row, []int{rank}, want[row])
	}
}
