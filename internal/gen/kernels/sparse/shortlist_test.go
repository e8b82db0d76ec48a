package sparse_test

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/gen/kernels/sparse"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/runtime/kernel"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func shortlist(t *testing.T, scores []float32, wanted int) []int32 {
	t.Helper()
	k := must(sparse.Shortlist("shortlist"))
	dev := sim.New([]*ir.Kernel{k}, sim.Options{})
	upload := func(words any) uint64 {
		data := must(binary.Append(nil, binary.LittleEndian, words))
		p := must(dev.Alloc(int64(len(data))))
		must(0, dev.Write(p, data))
		return uint64(p)
	}
	picks, data := make([]int32, wanted), make([]byte, 4*wanted)
	out := upload(picks)
	job := upload([]int32{0, int32(len(scores)), 0, int32(wanted), -1, 0, 0, 0})
	// What follows the last score would win, if it counted.
	padded := upload(slices.Concat(scores, slices.Repeat([]float32{math.MaxFloat32}, 3)))
	if err := must(dev.Function(k.Name)).Launch(kernel.Grid{X: 1}, []uint64{job, 0, job, padded, 0, out, 0}); err != nil {
		t.Fatal(err)
	}
	must(0, dev.Read(data, kernel.Ptr(out)))
	must(binary.Decode(data, binary.LittleEndian, picks))
	return picks
}

func TestShortlistKeepsTheBestInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, draw := range map[string]func() float32{
		"gaussian":       func() float32 { return float32(random.NormFloat64()) },
		"many ties":      func() float32 { return float32(random.IntN(5) - 3) },
		"last bits only": func() float32 { return math.Float32frombits(0xc0000000 + random.Uint32N(1500)) },
		"infinite":       func() float32 { return float32(math.Inf(random.IntN(2) - 1)) },
	} {
		for _, size := range [][2]int{{1, 1}, {7, 7}, {4097, 1}, {9001, 1125}} {
			scores, want := make([]float32, size[0]), make([]int32, size[0])
			for i := range scores {
				scores[i], want[i] = draw(), int32(i)
			}
			slices.SortStableFunc(want, func(x, y int32) int { return cmp.Compare(scores[y], scores[x]) })
			if got := shortlist(t, scores, size[1]); !slices.Equal(got, slices.Sorted(slices.Values(want[:size[1]]))) {
				t.Errorf("%s: these are not the best %d of %d", name, size[1], size[0])
			}
		}
	}
}

func TestShortlistListsDistinctCandidatesAmongNaN(t *testing.T) {
	nan := float32(math.NaN())
	got := shortlist(t, []float32{nan, 1, -nan, nan, 2, -nan}, 5)
	if !slices.IsSorted(got) || len(slices.Compact(slices.Clone(got))) != 5 || got[0] < 0 || got[4] > 5 {
		t.Errorf("listed %v", got)
	}
}
