package plan

import (
	"math/bits"
	"slices"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/runtime/kernel"
)

// A tile is stored as the left operands of decode's products, so that it goes
// from memory to the tensor cores with no shuffle. One operand is a patch of
// PatchTokens × PatchChannels, of which each lane holds two quads. Where 16
// channels are left over, their 16 tokens take the room of one more patch.
const (
	QuadChannels  = 4
	PatchTokens   = 8
	PatchChannels = 32
)

// dealing says how a patch is dealt out: by a lane's group, by its place in the
// group, and from its first quad to its second, in a whole patch and in the last.
type dealing struct {
	perGroup, perThread, second, lastSecond kernel.Cell
	folds                                   bool
}

// An operand's rows go by group and its columns by place in the group. Scores
// sum over channels and outputs over tokens, so those take the columns.
var (
	keyDealing = dealing{
		perGroup: kernel.Cell{Token: 1}, perThread: kernel.Cell{Channel: QuadChannels},
		second: kernel.Cell{Channel: kernel.BlockChannels}, lastSecond: kernel.Cell{Token: PatchTokens},
	}
	valueDealing = dealing{
		perGroup: kernel.Cell{Channel: QuadChannels}, perThread: kernel.Cell{Token: 2},
		second: kernel.Cell{Token: 1}, lastSecond: kernel.Cell{Token: 1}, folds: true,
	}
)

// cursor hands out the bytes of a page.
type cursor int

func layOutPage(s spec.Attention, keys, values *kernel.Format) kernel.Page {
	var page kernel.Page
	var at cursor
	for _, stretch := range keys.Parts(s.HeadDim) {
		page.Keys = append(page.Keys, at.part(stretch, keyDealing))
	}
	for _, stretch := range values.Parts(s.HeadDim) {
		page.Values = append(page.Values, at.part(stretch, valueDealing))
	}
	eachPart := func(visit func(kernel.Stretch, *kernel.Part)) {
		for i, stretch := range keys.Parts(s.HeadDim) {
			visit(stretch, &page.Keys[i])
		}
		for i, stretch := range values.Parts(s.HeadDim) {
			visit(stretch, &page.Values[i])
		}
	}
	eachPart(func(stretch kernel.Stretch, part *kernel.Part) {
		part.Scales = at.runs(32*stretch.Spans(stretch.Channels)*stretch.SpanNumbers(), PatchTokens)
	})
	page.TileBytes = int(at)

	at *= cursor(s.PageTokens / kernel.TileTokens)
	if keys.Basis == kernel.PageBasis {
		for range keys.Rank / kernel.TileTokens {
			page.Basis = append(page.Basis, at.part(Float(kernel.F16).Parts(s.HeadDim)[0], keyDealing))
		}
	}
	eachPart(func(stretch kernel.Stretch, part *kernel.Part) {
		if stretch.Code == kernel.Table {
			part.Table = int(at)
			at += 2 << stretch.IndexBits()
		}
	})

	if s.AlignPow2 {
		page.Bytes = 1 << bits.Len(uint(at-1))
	} else {
		page.Bytes = intmath.RoundUp(int(at), s.Align)
	}
	return page
}

func (at *cursor) part(stretch kernel.Stretch, deal dealing) kernel.Part {
	part := kernel.Part{QuadBits: int(stretch.Bits * QuadChannels), PerGroup: deal.perGroup, PerThread: deal.perThread}
	addPatch := func(first, step kernel.Cell) {
		part.Quads = append(part.Quads, first, kernel.Cell{Token: first.Token + step.Token, Channel: first.Channel + step.Channel})
	}
	whole := stretch.Channels / PatchChannels * PatchChannels
	for token := 0; token < kernel.TileTokens; token += PatchTokens {
		for channel := 0; channel < whole; channel += PatchChannels {
			addPatch(kernel.Cell{Token: token, Channel: channel}, deal.second)
		}
	}
	if whole < stretch.Channels {
		addPatch(kernel.Cell{Channel: whole}, deal.lastSecond)
		if deal.folds {
			part.Folded = 2
		}
	}
	part.Runs = at.runs(len(part.Quads)*part.QuadBits, ir.WarpLanes)
	return part
}

// runs cuts a string of bits for each reader into the widest loads. What is left
// after the whole words takes one more load, the narrowest that holds it.
func (at *cursor) runs(left, readers int) []kernel.Run {
	var runs []kernel.Run
	if rest := left % 32; rest > 0 {
		left += max(8, 1<<bits.Len(uint(rest-1))) - rest
	}
	for width := 128; left > 0; width /= 2 {
		for ; left >= width; left -= width {
			runs = append(runs, kernel.Run{Offset: int(*at), Bits: width})
			*at += cursor(width * readers / 8)
		}
	}
	return runs
}

// Locate returns the offset in its tile of the quad that starts at cell, for a
// part with a 16-bit code.
func Locate(part *kernel.Part, cell kernel.Cell) int {
	for lane := range ir.WarpLanes {
		for quad := range part.Quads {
			if CellOf(part, lane, quad) == cell {
				// Such a part has whole patches of 128 bits a lane.
				return part.Runs[quad/2].Offset + 16*lane + 8*(quad%2)
			}
		}
	}
	panic("plan: no quad starts at that cell")
}

// CellOf returns where a lane's quad starts in its tile.
func CellOf(part *kernel.Part, lane, quad int) kernel.Cell {
	g, t, cell := lane/4, lane%4, part.Quads[quad]
	if quad >= len(part.Quads)-part.Folded {
		g, cell.Token = g%4, cell.Token+g/4*PatchTokens
	}
	return kernel.Cell{
		Token:   cell.Token + g*part.PerGroup.Token + t*part.PerThread.Token,
		Channel: cell.Channel + g*part.PerGroup.Channel + t*part.PerThread.Channel,
	}
}

// Words returns the number of registers that a lane needs for a tile of the parts.
func Words(parts ...kernel.Part) int {
	words := 0
	for _, p := range parts {
		for _, run := range slices.Concat(p.Runs, p.Scales) {
			words += (run.Bits + 31) / 32
		}
		if p.Table != 0 {
			words++
		}
	}
	return words
}
