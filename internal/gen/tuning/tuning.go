// Package tuning reads and writes the file in which `kerfc tune` keeps its choices.
package tuning

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/kerf/kerf/internal/gen/kernels/dense"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/internal/yamlfile"
	"github.com/kerf/kerf/runtime/kernel"
)

// Version is the version of the file's schema.
const Version = 1

// File is a set of choices. The zero value has none.
type File struct {
	// Device names the GPU on which they were timed.
	Device string

	tiles map[dense.Weights][]dense.Tile
	warps map[Cache]int
	// places says where each entry was read, by its key above.
	places map[any]yamlfile.Position
}

// Cache is the part of an attention entry that its decode kernel depends on.
type Cache struct {
	HeadDim, Group int
	Keys, Values   string
	PageTokens     int
}

// CacheOf returns the key of a spec's entry.
func CacheOf(a spec.Attention) Cache {
	return Cache{HeadDim: a.HeadDim, Group: a.Group, Keys: a.Keys.Name, Values: a.Values.Name, PageTokens: a.PageTokens}
}

func (c Cache) String() string {
	return fmt.Sprintf("%s/%s at head dim %d, group %d and %d tokens a page", c.Keys, c.Values, c.HeadDim, c.Group, c.PageTokens)
}

func (c Cache) compare(d Cache) int {
	return cmp.Or(c.HeadDim-d.HeadDim, c.Group-d.Group, cmp.Compare(c.Keys, d.Keys), cmp.Compare(c.Values, d.Values), c.PageTokens-d.PageTokens)
}

// Empty reports whether the file makes no choice.
func (f *File) Empty() bool { return len(f.tiles) == 0 && len(f.warps) == 0 }

// Tiles returns the matmul tiles for a kind of weights: the file's, or else the compiler's.
func (f *File) Tiles(w dense.Weights) []dense.Tile {
	if tiles, ok := f.tiles[w]; ok {
		return slices.Clone(tiles)
	}
	return dense.DefaultTiles(w)
}

// Built returns the tiles that a build has: those of Tiles, and any that smaller GPUs need in their place.
func (f *File) Built(w dense.Weights) []dense.Tile { return dense.WithFallbacks(f.Tiles(w), w) }

// WeightsIn returns the kinds of weights that a spec's decoders have.
func WeightsIn(s *spec.Spec) (kinds []dense.Weights) {
	for _, d := range s.Decoders {
		kinds = append(kinds, dense.Plain(int(d.Weights.Bits)))
	}
	for _, scheme := range s.Schemes {
		kinds = append(kinds, dense.Scaled(kernel.Scheme(scheme)))
	}
	return kinds
}

// SetTiles chooses the matmul tiles for a kind of weights.
func (f *File) SetTiles(w dense.Weights, tiles []dense.Tile) {
	f.tiles = with(f.tiles, w, slices.SortedFunc(slices.Values(tiles), func(a, b dense.Tile) int {
		return cmp.Or(a.Height()-b.Height(), cmp.Compare(a.Method, b.Method))
	}))
}

// Warps returns decode's warps on a multiprocessor, if the file chooses them.
func (f *File) Warps(c Cache) (int, bool) {
	warps, ok := f.warps[c]
	return warps, ok
}

// SetWarps chooses decode's warps on a multiprocessor.
func (f *File) SetWarps(c Cache, warps int) { f.warps = with(f.warps, c, warps) }

func with[K comparable, V any](m map[K]V, key K, value V) map[K]V {
	if m == nil {
		m = map[K]V{}
	}
	m[key] = value
	return m
}

// Over returns the file's choices, and those of base where it makes none.
func (f *File) Over(base *File) *File {
	all := &File{Device: f.Device, tiles: map[dense.Weights][]dense.Tile{}, warps: map[Cache]int{}}
	for _, file := range []*File{base, f} {
		maps.Copy(all.tiles, file.tiles)
		maps.Copy(all.warps, file.warps)
	}
	return all
}

// WarnUnmatched prints what Unmatched finds. That is no error, since one file may serve several specs.
func (f *File) WarnUnmatched(w io.Writer, s *spec.Spec) {
	if unmatched := f.Unmatched(s); unmatched != nil {
		_, _ = fmt.Fprintln(w, unmatched)
	}
}

// Unmatched returns a problem for each entry that nothing in the spec uses, or nil.
func (f *File) Unmatched(s *spec.Spec) error {
	const remedy = "it has no effect on these specs"
	var problems yamlfile.Problems
	for w := range f.tiles {
		if !slices.Contains(WeightsIn(s), w) {
			problems.Add(f.places[w], "no decoder has "+w.String(), remedy)
		}
	}
	for cache := range f.warps {
		if !slices.ContainsFunc(s.Attention, func(a spec.Attention) bool { return CacheOf(a) == cache }) {
			problems.Add(f.places[cache], "no attention entry has "+cache.String(), remedy)
		}
	}
	return problems.Err()
}
