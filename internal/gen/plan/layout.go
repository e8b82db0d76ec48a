package plan

import (
	"math/bits"
	"slices"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// A tile is stored as the left operands of decode's products, so that it goes
// from memory to the tensor cores with no shuffle. One operand is a patch of
// PatchTokens × PatchChannels, of which each lane holds two quads.
const (
	QuadChannels  = 4
	PatchTokens   = 8
	PatchChannels = 32
)

// dealing says how a patch is dealt out: by a lane's group, by its place in the
// group, and from its first quad to its second.
type dealing struct{ perGroup, perThread, second kernel.Cell }

// An operand's rows go by group and its columns by place in the group. Scores
// sum over channels and outputs over tokens, so those take the columns.
var (
	keyDealing   = dealing{kernel.Cell{Token: 1}, kernel.Cell{Channel: 8}, kernel.Cell{Channel: 4}}
	valueDealing = dealing{kernel.Cell{Channel: 4}, kernel.Cell{Token: 2}, kernel.Cell{Token: 1}}
)

func layOutPage(s spec.Attention, keys, values *kernel.Format) kernel.Page {
	var page kernel.Page
	page.Keys = layOutSide(keys, keyDealing, s.HeadDim, &page.TileBytes)
	page.Values = layOutSide(values, valueDealing, s.HeadDim, &page.TileBytes)
	for _, side := range []*kernel.Side{&page.Keys, &page.Values} {
		if side.Code == kernel.Codebook {
			side.Scales = page.TileBytes
			page.TileBytes += 2 * kernel.TileTokens
		}
	}
	used := page.TileBytes * s.PageTokens / kernel.TileTokens
	if s.AlignPow2 {
		page.Bytes = 1 << bits.Len(uint(used-1))
	} else {
		page.Bytes = (used + s.Align - 1) / s.Align * s.Align
	}
	return page
}

// layOutSide places a side at *offset, and moves that past it.
func layOutSide(f *kernel.Format, deal dealing, headDim int, offset *int) kernel.Side {
	side := kernel.Side{Code: f.Code, QuadBits: int(f.Bits * QuadChannels), PerGroup: deal.perGroup, PerThread: deal.perThread}
	for token := 0; token < kernel.TileTokens; token += PatchTokens {
		for channel := 0; channel < headDim; channel += PatchChannels {
			side.Quads = append(side.Quads,
				kernel.Cell{Token: token, Channel: channel},
				kernel.Cell{Token: token + deal.second.Token, Channel: channel + deal.second.Channel})
		}
	}
	left := (len(side.Quads)*side.QuadBits + 31) / 32
	for _, words := range []int{4, 2, 1} {
		for ; left >= words; left -= words {
			side.Runs = append(side.Runs, kernel.Run{Offset: *offset, Words: words})
			*offset += 4 * words * ir.WarpLanes
		}
	}
	return side
}

// Locate returns the offset in its tile of the quad that starts at cell, for a
// side with a 16-bit code.
func Locate(side *kernel.Side, cell kernel.Cell) int {
	const quadWords = QuadChannels / 2
	for lane := range ir.WarpLanes {
		g, t := lane/4, lane%4
		quad := slices.Index(side.Quads, kernel.Cell{
			Token:   cell.Token - g*side.PerGroup.Token - t*side.PerThread.Token,
			Channel: cell.Channel - g*side.PerGroup.Channel - t*side.PerThread.Channel,
		})
		word := quad * quadWords
		for _, run := range side.Runs {
			if word >= 0 && word < run.Words {
				return run.Offset + 4*(lane*run.Words+word)
			}
			word -= run.Words
		}
	}
	panic("plan: no quad starts at that cell")
}
