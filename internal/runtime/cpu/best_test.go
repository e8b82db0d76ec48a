package cpu

import (
	"math"
	"slices"
	"testing"
)

func TestACutoffKeepsTheBestAndTheEarlierOfEquals(t *testing.T) {
	nan := float32(math.NaN())
	scores := []float32{nan, 2, 1, 3, 2, nan, 2}
	for count, want := range map[int][]int{1: {3}, 3: {1, 3, 4}, 6: {0, 1, 2, 3, 4, 6}, 7: {0, 1, 2, 3, 4, 5, 6}} {
		var got []int
		best := newCutoff(scores, make([]float32, 9), count)
		for i, score := range scores {
			if best.keeps(score) {
				got = append(got, i)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("the best %d are %v, want %v", count, got, want)
		}
	}
}
