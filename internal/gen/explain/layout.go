package explain

import (
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// A run of codes has a string for each lane of a warp, and a run of scales one for every four lanes.
const codeStrings, scaleStrings = 32, 8

// Tiles is what the first region of a page holds.
const Tiles = "tiles"

func describePages(a *kernel.Attention, keys, values *kernel.Format) Attention {
	page := &a.Cold
	var l layout
	l.addSide("key", keys, keys.Parts(a.HeadDim), page.Keys)
	l.addSide("value", values, values.Parts(a.HeadDim), page.Values)
	l.page = append(l.page, Region{0, a.PageTokens / kernel.TileTokens * page.TileBytes, Tiles})
	for _, rows := range page.Basis {
		l.page = append(l.page, regions(rows.Runs, codeStrings, "key basis")...)
	}
	whole := joined(l.page)
	last := whole[len(whole)-1]
	return Attention{
		Name: a.Name, HeadDim: a.HeadDim, Group: a.Group, Keys: a.Keys, Values: a.Values,
		PageTokens: a.PageTokens, Align: a.Align,
		Window: a.Window, SoftCap: a.SoftCap, ScoreScale: a.ScoreScale,
		PageBytes:      page.Bytes,
		PaddingBytes:   page.Bytes - keys.PackedBytes(a.HeadDim, a.PageTokens) - values.PackedBytes(a.HeadDim, a.PageTokens),
		AlignmentBytes: page.Bytes - last.Offset - last.Bytes,
		ExactPageBytes: a.Exact.Bytes, ExactAlignmentBytes: a.Exact.Bytes - a.PageTokens/kernel.TileTokens*a.Exact.TileBytes,
		BitsPerValue: float64(8*page.Bytes) / float64(2*a.PageTokens*a.HeadDim),
		TileBytes:    page.TileBytes,
		TileLayout:   joined(l.tile),
		PageLayout:   whole,
	}
}

// layout collects the regions that every tile has, and those that a page has once.
type layout struct{ tile, page []Region }

func (l *layout) addSide(side string, f *kernel.Format, stretches []kernel.Stretch, parts []kernel.Part) {
	for i, stretch := range stretches {
		role := Role(side, f, i)
		l.tile = append(l.tile, regions(parts[i].Runs, codeStrings, codesName(role, stretch.Coding))...)
		scales := role + " scales"
		if stretch.SpanNumbers() == 2 {
			scales += " and offsets"
		}
		l.tile = append(l.tile, regions(parts[i].Scales, scaleStrings, scales)...)
		if stretch.Code == kernel.Table {
			l.page = append(l.page, Region{parts[i].Table, 2 << stretch.IndexBits(), role + " table"})
		}
	}
}

// Role names a part of a side, which is "key" or "value".
func Role(side string, f *kernel.Format, part int) string {
	if f.Outliers != nil && part == 0 {
		return "outlier"
	}
	return side
}

func codesName(role string, c *kernel.Coding) string {
	switch {
	case c.Float():
		return role + "s"
	case c.Code == kernel.Codebook || c.Code == kernel.Table:
		return role + " indices"
	}
	return role + " codes"
}

func regions(runs []kernel.Run, bitStrings int, holds string) []Region {
	var list []Region
	for _, run := range runs {
		list = append(list, Region{run.Offset, bitStrings * run.Bits / 8, holds})
	}
	return list
}

// joined puts regions in order, and joins neighbours that hold the same.
func joined(list []Region) []Region {
	slices.SortFunc(list, func(a, b Region) int { return a.Offset - b.Offset })
	var out []Region
	for _, r := range list {
		if n := len(out) - 1; n >= 0 && out[n].Holds == r.Holds && out[n].Offset+out[n].Bytes == r.Offset {
			out[n].Bytes += r.Bytes
		} else {
			out = append(out, r)
		}
	}
	return out
}

// WithPadding returns regions for every byte below size, the gaps as padding.
func WithPadding(list []Region, size int) (all []Region) {
	next := 0
	add := func(end int, holds string) {
		if end > next {
			all, next = append(all, Region{next, end - next, holds}), end
		}
	}
	for _, r := range list {
		add(r.Offset, "padding")
		add(r.Offset+r.Bytes, r.Holds)
	}
	add(size, "padding")
	return all
}
