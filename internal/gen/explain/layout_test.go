package explain

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/runtime/kernel"
)

// covered returns the bytes in regions, which must be in order and end by size.
func covered(t *testing.T, name string, list []Region, size int) (bytes int) {
	t.Helper()
	end := 0
	for _, r := range list {
		if r.Offset < end || r.Offset+r.Bytes > size {
			t.Errorf("%s: %+v overlaps, or ends past %d", name, r, size)
		}
		end, bytes = r.Offset+r.Bytes, bytes+r.Bytes
	}
	return bytes
}

// spareInRuns is the bytes of a tile that round each lane's bits up to whole runs.
func spareInRuns(page *kernel.Page) (bytes int) {
	for _, part := range slices.Concat(page.Keys, page.Values) {
		bits := -len(part.Quads) * part.QuadBits
		for _, run := range part.Runs {
			bits += run.Bits
		}
		bytes += codeStrings * bits / 8
	}
	return bytes
}

func TestRegionsAndPaddingAccountForEveryByte(t *testing.T) {
	var text strings.Builder
	for _, f := range planned(t, "").Formats {
		for _, headDim := range []int{48, 128} {
			fmt.Fprintf(&text, "- {head_dim: %d, group: 1, keys: %s, values: lut4, page: {tokens: 48, align: 256}}\n", headDim, f.Name)
		}
	}
	m := planned(t, "attention:\n"+text.String())
	for i := range m.Attention {
		entry := &m.Attention[i]
		a := describePages(entry, m.Format(entry.Keys), m.Format(entry.Values))
		inTiles := 3 * (a.TileBytes - covered(t, a.Name, a.TileLayout, a.TileBytes) + spareInRuns(&entry.Cold))
		outside := a.PageBytes - covered(t, a.Name, a.PageLayout, a.PageBytes)
		if a.PaddingBytes != inTiles+outside || a.AlignmentBytes > outside || a.AlignmentBytes >= 256 {
			t.Errorf("%s: %d bytes of padding and %d for alignment, with gaps of %d in tiles and %d outside",
				a.Name, a.PaddingBytes, a.AlignmentBytes, inTiles, outside)
		}
	}
}

func TestTextShowsTheWaste(t *testing.T) {
	text := New(planned(t, `attention:
- {head_dim: 128, group: 4, keys: vq4, values: vq4, page: {align: pow2}, window: 512, softcap: 50, scale: 1}
- {head_dim: 64, group: 4, keys: split3, values: int4}`)).String()
	for _, want := range []string{
		"group 4, window 512, soft cap 50, scale 1\n",
		"1984 bytes (48.4%): 0 within the layout, 1984 for alignment",
		"0-2111 tiles, 2112-4095 padding",
		"outlier scales and offsets",
		"no strong directions for split3",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}
