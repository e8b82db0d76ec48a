package attend

import (
	"errors"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/kvplan"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

func namedPair(keys, values string) kvplan.Pair {
	return kvplan.Pair{Keys: &kernel.Format{Name: keys}, Values: &kernel.Format{Name: values}}
}

func threeGroups() *kernel.Library {
	lib := &kernel.Library{}
	for _, a := range []struct {
		name         string
		group, heads int
	}{{"four", 4, 4}, {"eight", 8, 8}, {"seven", 7, 8}} {
		lib.Attention = append(lib.Attention, kernel.Attention{HeadDim: 64, Group: a.group, Keys: "k", Values: "v", PageTokens: 16, Decode: a.name})
		lib.Kernels = append(lib.Kernels, kernel.Kernel{Name: a.name, Constants: map[string]int{"warp_heads": a.heads}})
	}
	return lib
}

func TestFindPrefersTheGroupThenFewReadings(t *testing.T) {
	lib := threeGroups()
	for group, want := range map[int]string{1: "four", 3: "four", 5: "eight", 7: "seven", 12: "eight"} {
		if a, err := Find(lib, 64, group, namedPair("k", "v"), 0); err != nil || a.Decode != want {
			t.Errorf("group %d: got %+v, %v; want %s", group, a, err, want)
		}
	}
	if a := choose(lib, needOf(64, 4, namedPair("k", "v"), 16), []*kernel.Attention{&lib.Attention[2]}); a.Decode != "seven" {
		t.Errorf("%s was chosen over a pinned entry", a.Decode)
	}
	if a, err := Find(lib, 64, 4, namedPair("k", "v"), 32); err == nil {
		t.Errorf("%+v serves pages of 32 tokens", a)
	}
}

func TestMissingListsEachNeedOnce(t *testing.T) {
	layers := []model.Attention{{Heads: 4, KVHeads: 2, HeadDim: 64}, {Heads: 2, KVHeads: 2, HeadDim: 96}}
	heads := slices.Repeat([]kvplan.Head{{Tiers: []kvplan.Pair{namedPair("v", "k"), namedPair("k", "v")}}}, 2)
	plan := &kvplan.Plan{Geometry: pages.Geometry{PageTokens: 16, Tiers: 2}, Heads: [][]kvplan.Head{heads, heads}}
	want := []Need{{64, 2, "v", "k", 16}, {96, 1, "v", "k", 16}, {96, 1, "k", "v", 16}}
	if got, _ := errors.AsType[*MissingError](Missing(threeGroups(), layers, plan)); got == nil || !slices.Equal(got.Needs, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
