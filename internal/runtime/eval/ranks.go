package eval

import "github.com/kerf/kerf/internal/runtime/batch"

// RankUse is the ranks of the rows that made the predictions.
type RankUse struct {
	MeanRank float64 `json:"mean_rank"`
	// RankShares has the share of the rows at each rank that occurred.
	RankShares map[int]float64 `json:"rank_shares"`
}

// rankUse takes the number of rows at each rank.
func rankUse(rows map[int]int) *RankUse {
	if rows[0] > 0 {
		return nil
	}
	total, sum := 0, 0
	for rank, count := range rows {
		total, sum = total+count, sum+rank*count
	}
	use := &RankUse{MeanRank: float64(sum) / float64(total), RankShares: map[int]float64{}}
	for rank, count := range rows {
		use.RankShares[rank] = float64(count) / float64(total)
	}
	return use
}

// rankOf returns the rank of a chunk's last row, or zero for a model without trains.
func rankOf(chunk *batch.Chunk) int {
	if len(chunk.Ranks) == 0 {
		return 0
	}
	return int(chunk.Ranks[len(chunk.Ranks)-1])
}
