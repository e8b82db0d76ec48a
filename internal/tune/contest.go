package tune

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/gen/tuning"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// Contest is one choice to make.
type Contest struct {
	Name string
	// Candidates starts with the present choice, which is followed by the compiler's own.
	Candidates []*Candidate
}

// Candidate is one shape of a kernel.
type Candidate struct {
	Name string
	// rows is the row counts that a matmul is timed on, and nil for attention.
	rows []int
	// sharedBytes is the most that its kernel may take.
	sharedBytes int
	// build returns the kernel, with the others that it takes to time and check it.
	build func() (*build.Unit, error)
	// adopt makes it the choice, unless it goes ill with those made since it was listed.
	adopt func() error
}

// Space is what can be chosen on a device.
type Space struct {
	Device kernel.DeviceInfo
	// SharedBytes is the most that a kernel may take, unless it runs on this kind of chip alone.
	SharedBytes int
	// Choices receives the winners. Where it is silent, Base has the present choice.
	Choices, Base *tuning.File
}

var (
	decodeWarps = []int{8, 12, 16, 20, 24}
	// prefillRows are timed on the highest tile, which takes all products that no other does.
	prefillRows = []int{1024, 4096}
)

func (s *Space) present() *tuning.File { return s.Choices.Over(s.Base) }

// Contests lists the choices that a spec has.
func (s *Space) Contests(specs *spec.Spec) ([]Contest, error) {
	planned, err := plan.New(specs)
	if err != nil {
		return nil, err
	}
	var all []Contest
	for _, w := range tuning.WeightsIn(specs) {
		all = append(all, s.matmulContests(w)...)
	}
	for i, a := range specs.Attention {
		all = append(all, s.decodeContest(specs.Formats, a, planned.Attention[i].Launch.Warps))
	}
	return distinct(all, func(c Contest) string { return c.Name }), nil
}

// Only keeps the contests whose names contain one of the texts, or all if there are none.
func Only(contests []Contest, texts []string) ([]Contest, error) {
	for _, text := range texts {
		if !slices.ContainsFunc(contests, func(c Contest) bool { return strings.Contains(c.Name, text) }) {
			ends := slices.Compact([]string{contests[0].Name, contests[len(contests)-1].Name})
			return nil, fmt.Errorf("no search has %q in its name; they have names such as %s", text, strings.Join(ends, " and "))
		}
	}
	return slices.DeleteFunc(contests, func(c Contest) bool {
		return len(texts) > 0 && !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(c.Name, text) })
	}), nil
}

func distinct[T any, K comparable](items []T, key func(T) K) []T {
	seen := map[K]bool{}
	return slices.DeleteFunc(items, func(item T) bool {
		repeat := seen[key(item)]
		seen[key(item)] = true
		return repeat
	})
}

func (s *Space) decodeContest(formats []spec.Format, a spec.Attention, planned int) Contest {
	cache := tuning.CacheOf(a)
	all := append([]int{planned}, decodeWarps...)
	if warps, ok := s.present().Warps(cache); ok {
		all = slices.Insert(all, 0, warps)
	}
	contest := Contest{Name: fmt.Sprintf("decode_d%d_%s_%s_p%d_g%d", a.HeadDim, cache.Keys, cache.Values, a.PageTokens, a.Group)}
	for _, warps := range distinct(all, func(warps int) int { return warps }) {
		contest.Candidates = append(contest.Candidates, &Candidate{
			Name: fmt.Sprint(warps, " warps"), sharedBytes: s.SharedBytes,
			build: func() (*build.Unit, error) {
				var choice tuning.File
				choice.SetWarps(cache, warps)
				return build.CompileTuned(&spec.Spec{Formats: formats, Attention: []spec.Attention{a}}, &choice)
			},
			adopt: func() error {
				s.Choices.SetWarps(cache, warps)
				return nil
			},
		})
	}
	return contest
}

func (s *Space) hasWarpgroups() bool {
	return (&kernel.Kernel{Arch: kernel.HopperArch}).RunsOn(s.Device)
}

// serving returns the tile that the device takes for each height, from the lowest. That is
// the build's fallback where the present choice is for a larger GPU.
func (s *Space) serving(w dense.Weights) []dense.Tile {
	tiles := slices.DeleteFunc(s.present().Built(w), func(t dense.Tile) bool {
		return t.Method.ForHopper() && !s.hasWarpgroups() || !t.Fits(w.SlabBits(), s.Device.SharedBytes)
	})
	// Of two as high, one for Hopper comes first, and a fallback last.
	rank := func(t dense.Tile) int {
		if t.Method.ForHopper() {
			return 2 * t.Height()
		}
		return 2*t.Height() + 1
	}
	slices.SortStableFunc(tiles, func(a, b dense.Tile) int { return rank(a) - rank(b) })
	return distinct(tiles, dense.Tile.Height)
}

// matmulContests has one for each height of tile. Heights divide the row counts among them, so each is chosen alone.
func (s *Space) matmulContests(w dense.Weights) (contests []Contest) {
	holders := s.serving(w)
	for i, holder := range holders {
		rows := []int{holder.Height()}
		if i == 0 {
			rows = []int{1, holder.Height()}
		}
		if i == len(holders)-1 {
			rows = append(rows, prefillRows...)
		}
		contest := Contest{Name: fmt.Sprintf("matmul_%s_r%d", w.Name, holder.Height())}
		for _, t := range s.rivals(holder, w) {
			if !t.Method.Streams() || slices.Max(rows) <= t.Rows {
				contest.Candidates = append(contest.Candidates, s.matmulCandidate(t, w, rows))
			}
		}
		contests = append(contests, contest)
	}
	return contests
}

// rivals returns the holder, and the tiles that could take its rows.
func (s *Space) rivals(holder dense.Tile, w dense.Weights) []dense.Tile {
	tiles, bits := []dense.Tile{holder}, w.SlabBits()
	if i := slices.IndexFunc(dense.DefaultTiles(w), holder.SamePlace); i >= 0 {
		tiles = append(tiles, dense.DefaultTiles(w)[i])
	}
	tiles = append(tiles, dense.Candidates(holder, bits, s.sharedBytes(holder))...)
	if s.hasWarpgroups() {
		tiles = append(tiles, dense.Candidates(dense.Tile{Method: dense.Warpgroup, Rows: holder.Height()}, bits, s.Device.SharedBytes)...)
		tiles = slices.DeleteFunc(tiles, func(t dense.Tile) bool { return t != holder && w.NeedsWarpgroups() && !t.Method.ForHopper() })
	}
	return distinct(tiles, func(t dense.Tile) dense.Tile { return t })
}

func (s *Space) sharedBytes(t dense.Tile) int {
	if t.Method.ForHopper() {
		return s.Device.SharedBytes
	}
	return s.SharedBytes
}

// withHelper returns t first in a set that serves every row count on sm_80, as a check needs.
func withHelper(t dense.Tile) []dense.Tile {
	helper := dense.Tile{Method: dense.Staged, Rows: 16, Outputs: 128, Warps: 4, Stages: 2}
	switch t.Method {
	case dense.Staged:
		return []dense.Tile{t}
	case dense.Stream, dense.Piped:
		helper.Rows = max(helper.Rows, 2*t.Rows)
	case dense.Warpgroup:
	}
	return []dense.Tile{t, helper}
}

func buildMatmuls(w dense.Weights, tiles []dense.Tile) (kernel.Decoder, []*ir.Kernel, error) {
	if w.Scheme != "" {
		return dense.BuildScheme(w.Scheme, tiles)
	}
	return dense.Build(fmt.Sprint(w.SlabBits(), "-bit"), w.SlabBits(), tiles)
}

func (s *Space) matmulCandidate(t dense.Tile, w dense.Weights, rows []int) *Candidate {
	return &Candidate{
		Name: t.String(), rows: rows, sharedBytes: s.sharedBytes(t),
		build: func() (*build.Unit, error) {
			decoder, kernels, err := buildMatmuls(w, withHelper(t))
			if err != nil {
				return nil, err
			}
			return build.NewUnit(kernel.Manifest{Decoders: []kernel.Decoder{decoder}}, kernels)
		},
		adopt: func() error {
			tiles := append(slices.DeleteFunc(s.present().Tiles(w), t.SamePlace), t)
			if !dense.ServeAllRows(tiles, w.SlabBits()) {
				return errors.New("with it, no tile would serve every row count on every GPU")
			}
			s.Choices.SetTiles(w, tiles)
			return nil
		},
	}
}
