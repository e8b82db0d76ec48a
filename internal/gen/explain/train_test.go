package explain

import (
	"slices"
	"testing"

	"github.com/kerf/kerf/runtime/kernel"
)

func TestTrainCostsFollowTheOrder(t *testing.T) {
	shipped := kernel.Train{In: []int{16, 16, 16}, Out: []int{16, 28, 32}, Ranks: []int{16}, Order: []int{0, 1, 2}}
	backward, plain := shipped, kernel.Train{In: []int{100, 1}, Out: []int{1, 30}, Ranks: []int{8}}
	backward.Order = []int{2, 1, 0}
	var got []RankCost
	for _, train := range New(&kernel.Manifest{Trains: []kernel.Train{shipped, backward, plain}}).Trains {
		got = append(got, train.Ranks...)
	}
	const first, middle, last = 16 * 16 * 16, 16 * 28 * 16 * 16, 16 * 32 * 16
	want := []RankCost{
		{16, first + middle + last, first*16*16 + middle*16*16 + last*16*28},
		{16, first + middle + last, last*16*16 + middle*32*16 + first*32*28},
		{8, 8 * 130, 8 * 130},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
