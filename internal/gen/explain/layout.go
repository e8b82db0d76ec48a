package explain

import (
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

const (
	wordBytes  = 32 * 4 // one 32-bit word for each lane
	scaleBytes = kernel.TileTokens * 2
)

func describePages(a *kernel.Attention) Attention {
	page := &a.Exact
	if a.Cold != nil {
		page = a.Cold
	}
	used := 0
	for _, side := range []*kernel.Side{&page.Keys, &page.Values} {
		used += a.PageTokens * a.HeadDim / 4 * side.QuadBits / 8
		if side.Code == kernel.Codebook {
			used += a.PageTokens / kernel.TileTokens * scaleBytes
		}
	}
	return Attention{
		Name: a.Name, HeadDim: a.HeadDim, Group: a.Group, Keys: a.Keys, Values: a.Values,
		PageTokens: a.PageTokens, Align: a.Align,
		PageBytes:      page.Bytes,
		PaddingBytes:   page.Bytes - used,
		ExactPageBytes: a.Exact.Bytes,
		BitsPerValue:   float64(8*page.Bytes) / float64(2*a.PageTokens*a.HeadDim),
		TileBytes:      page.TileBytes,
		TileLayout:     tileLayout(page),
	}
}

// tileLayout lists a tile's regions in order, joining neighbours that hold the same.
func tileLayout(page *kernel.Page) []Region {
	regions := append(sideRegions(&page.Keys, "key"), sideRegions(&page.Values, "value")...)
	slices.SortFunc(regions, func(a, b Region) int { return a.Offset - b.Offset })
	var joined []Region
	for _, r := range regions {
		if n := len(joined) - 1; n >= 0 && joined[n].Holds == r.Holds && joined[n].Offset+joined[n].Bytes == r.Offset {
			joined[n].Bytes += r.Bytes
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

func sideRegions(side *kernel.Side, role string) []Region {
	var regions []Region
	holds := role + "s"
	if side.Code == kernel.Codebook {
		holds = role + " indices"
		regions = append(regions, Region{side.Scales, scaleBytes, role + " scales"})
	}
	for _, run := range side.Runs {
		regions = append(regions, Region{run.Offset, run.Words * wordBytes, holds})
	}
	return regions
}
