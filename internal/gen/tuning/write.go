package tuning

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kerf/kerf/internal/atomicfile"
	"github.com/kerf/kerf/internal/gen/kernels/dense"
)

// Save replaces the file at path, unless Load would refuse the result.
func (f *File) Save(path string) error {
	text := f.String()
	if _, err := parse(path, text); err != nil {
		return err
	}
	return atomicfile.Write(path, []byte(text))
}

// String returns the file's text. It has a line for each choice, in a fixed order, so that a diff shows what changed.
func (f *File) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "# Choices of `kerfc tune`. Give this file to `kerfc build --tuning`.\nversion: %d\n", Version)
	if f.Device != "" {
		fmt.Fprintf(&b, "device: %q\n", f.Device)
	}
	if len(f.tiles) > 0 {
		b.WriteString("decoder:\n")
	}
	for _, w := range slices.SortedFunc(maps.Keys(f.tiles), func(a, b dense.Weights) int {
		return cmp.Or(a.Scheme.Number()-b.Scheme.Number(), b.SlabBits()-a.SlabBits())
	}) {
		key := fmt.Sprint("weight_bits: ", w.SlabBits())
		if w.Scheme != "" {
			key = "scheme: " + string(w.Scheme)
		}
		fmt.Fprintf(&b, "  - %s\n    tiles:\n", key)
		for _, t := range f.tiles[w] {
			fmt.Fprintf(&b, "      - {method: %s, rows: %d, outputs: %d, warps: %d, stages: %d}\n", t.Method, t.Rows, t.Outputs, t.Warps, t.Stages)
		}
	}
	if len(f.warps) > 0 {
		b.WriteString("attention:\n")
	}
	for _, c := range slices.SortedFunc(maps.Keys(f.warps), Cache.compare) {
		fmt.Fprintf(&b, "  - {head_dim: %d, group: %d, keys: %s, values: %s, page_tokens: %d, decode_warps: %d}\n",
			c.HeadDim, c.Group, scalar(c.Keys), scalar(c.Values), c.PageTokens, f.warps[c])
	}
	return b.String()
}

// scalar quotes a name unless YAML would read it back as it is.
func scalar(name string) string {
	if name == "null" || strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789_.") != "" {
		return strconv.Quote(name)
	}
	return name
}
