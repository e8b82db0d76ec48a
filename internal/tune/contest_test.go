package tune

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/gen/tuning"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

var (
	hopper = kernel.DeviceInfo{Capability: 90, SharedBytes: 227 << 10}
	ampere = kernel.DeviceInfo{Capability: 80, SharedBytes: 163 << 10}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func spaceOf(device kernel.DeviceInfo) *Space {
	return &Space{Device: device, SharedBytes: device.SharedBytes, Choices: &tuning.File{}, Base: &tuning.File{}}
}

func contestsOf(t *testing.T, space *Space, sections string) []Contest {
	t.Helper()
	s, err := spec.Parse("spec.yaml", []byte("version: 1\n"+sections))
	must(t, err)
	contests, err := space.Contests(s)
	must(t, err)
	return contests
}

func tile(method dense.Method, rows, outputs, warps int) dense.Tile {
	return dense.Tile{Method: method, Rows: rows, Outputs: outputs, Warps: warps, Stages: 2}
}

var someTiles = []dense.Tile{
	tile(dense.Stream, 8, 32, 3), tile(dense.Staged, 64, 64, 4), tile(dense.Staged, 128, 64, 4), tile(dense.Warpgroup, 128, 128, 8),
}

func TestContestsStartFromWhatTheDeviceRuns(t *testing.T) {
	const sections = `decoder: [{weights: int4}]
attention:
  - &a {head_dim: 64, group: 2, keys: vq4, values: f16}
  - {<<: *a, window: 64}`
	for device, top := range map[kernel.DeviceInfo]string{hopper: "warpgroup128x128_w8_s2", ampere: "staged128x64_w4_s2"} {
		space := spaceOf(device)
		space.Base.SetTiles(dense.Plain(4), someTiles)
		space.Choices.SetWarps(tuning.Cache{HeadDim: 64, Group: 2, Keys: "vq4", Values: "f16", PageTokens: 16}, 28)
		var got []string
		for _, contest := range contestsOf(t, space, sections) {
			got = append(got, fmt.Sprint(contest.Name, " ", contest.Candidates[0].Name, " ", contest.Candidates[0].rows))
			if device == ampere && slices.ContainsFunc(contest.Candidates, func(c *Candidate) bool { return strings.HasPrefix(c.Name, "warpgroup") }) {
				t.Errorf("%s tries wgmma on sm_80", contest.Name)
			}
		}
		want := []string{
			"matmul_b4_r8 stream8x32_w3_s2 [1 8]", "matmul_b4_r64 staged64x64_w4_s2 [64]",
			"matmul_b4_r128 " + top + " [128 1024 4096]", "decode_d64_vq4_f16_p16_g2 28 warps []",
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestContestsStartFromFallbacksOnASmallerGPU(t *testing.T) {
	space := spaceOf(ampere)
	tooDeep := dense.Tile{Method: dense.Stream, Rows: 8, Outputs: 32, Warps: 8, Stages: 5}
	space.Base.SetTiles(dense.Plain(16), []dense.Tile{tooDeep, tile(dense.Warpgroup, 64, 128, 4), someTiles[2]})
	var got []string
	for _, contest := range contestsOf(t, space, "decoder: [{weights: bf16}]") {
		got = append(got, contest.Candidates[0].Name)
	}
	if want := []string{"stream8x32_w8_s2", "staged64x128_w4_s4", "staged128x64_w4_s2"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryCandidateCanBeCheckedWithItsHelper(t *testing.T) {
	for _, bits := range []int{16, 8, 4} {
		for _, holder := range dense.DefaultTiles(dense.Plain(bits)) {
			for _, c := range spaceOf(hopper).rivals(holder, dense.Plain(bits)) {
				tiles := withHelper(c)
				if c.Method != dense.Staged && (tiles[1].Check(bits) != nil || c.SamePlace(tiles[1]) || !dense.ServeAllRows(tiles, bits)) {
					t.Errorf("%d bits: %v is no set", bits, tiles)
				}
			}
		}
	}
}

func TestOnly(t *testing.T) {
	contests := func() []Contest { return []Contest{{Name: "matmul_b4"}, {Name: "matmul_b8"}, {Name: "decode_d64"}} }
	if got, err := Only(contests(), []string{"d64", "b4"}); err != nil || len(got) != 2 || got[0].Name != "matmul_b4" {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := Only(contests(), []string{"b4", "b5"}); err == nil || !strings.Contains(err.Error(), `"b5"`) {
		t.Errorf("got %v", err)
	}
}

// liking is a lab in which the candidates that it likes are twice as fast.
type liking func(name string) bool

func (liking) Prepare(*Candidate) error { return nil }
func (liking) Check(*Candidate) error   { return nil }

func (l liking) Time(_ context.Context, c *Candidate) (float64, error) {
	if l(c.Name) {
		return 50, nil
	}
	return 100, nil
}

func runSearch(t *testing.T, lab Lab, contests []Contest) {
	t.Helper()
	search := Search{Lab: lab, Progress: io.Discard, Decided: func(Outcome) error { return nil }}
	must(t, search.Run(t.Context(), contests))
}

func TestWinnersLeaveTilesForSM80(t *testing.T) {
	space := spaceOf(hopper)
	space.Base.SetTiles(dense.Plain(16), someTiles)
	runSearch(t, liking(func(name string) bool { return strings.HasPrefix(name, "warpgroup64x256") }), contestsOf(t, space, "decoder: [{weights: bf16}]"))
	got := space.Choices.Tiles(dense.Plain(16))
	if len(got) != 5 || got[2].Outputs != 256 || !slices.Equal(slices.Delete(slices.Clone(got), 2, 3), someTiles) {
		t.Errorf("a warpgroup tile of 64 rows should join the others: %v", got)
	}

	space = spaceOf(hopper)
	space.Base.SetTiles(dense.Plain(16), someTiles[:2])
	large := func(name string) bool {
		return slices.ContainsFunc(dense.Candidates(someTiles[1], 16, hopper.SharedBytes), func(c dense.Tile) bool {
			return c.String() == name && !c.Fits(16, ampere.SharedBytes)
		})
	}
	contests := contestsOf(t, space, "decoder: [{weights: bf16}]")
	if !slices.ContainsFunc(contests[1].Candidates, func(c *Candidate) bool { return large(c.Name) }) {
		t.Fatal("no candidate is too large for sm_80")
	}
	runSearch(t, liking(large), contests)
	if got := space.Choices.Tiles(dense.Plain(16)); !slices.Equal(got, someTiles[:2]) {
		t.Errorf("the only staged tile must fit sm_80: %v", got)
	}
}

func TestFP8KeepsToWarpgroupsOnHopper(t *testing.T) {
	space, fp8 := spaceOf(hopper), dense.Scaled(kernel.W8A8FP8)
	contests := contestsOf(t, space, "decoder: [{weights: w8a8-fp8}]")
	const liked = "piped16x64_w4_s11"
	runSearch(t, liking(func(name string) bool { return name == liked || strings.HasPrefix(name, "st") }), contests)
	var got []string
	for _, tile := range space.serving(fp8) {
		if got = append(got, tile.String()); !tile.Method.ForHopper() {
			t.Errorf("%s would widen its operands", tile)
		}
	}
	if !slices.Contains(got, liked) || !strings.Contains(space.Choices.String(), "- scheme: w8a8-fp8\n") {
		t.Errorf("%v are served, from\n%s", got, space.Choices)
	}
}
