package page

import (
	"fmt"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

// grid says which lane holds each quad of a part.
type grid struct {
	Title string
	// Row and Column name what the axes count, and Origin what the offsets count from.
	Row, Column, Origin string
	// Columns has the first channel of each.
	Columns  []int
	Rows     [kernel.TileTokens][]quad
	QuadBits int
	Loads    []load
	// Scales are the loads that four lanes share.
	Scales []kernel.Run
}

// quad is four channels of one token.
type quad struct {
	Lane int
	// Load is the run that has its first bit, which is Bit of Byte.
	Load, Byte, Bit int
}

// load is a run, with its size for the whole warp.
type load struct {
	kernel.Run
	Bytes int
}

func partGrid(role string, f *kernel.Format, stretch kernel.Stretch, part *kernel.Part) grid {
	g := newGrid(part, stretch.First, stretch.Channels)
	g.Title, g.Row, g.Column, g.Origin = role+"s", "token", "channel", "tile"
	if f.Basis == kernel.PageBasis {
		g.Column = "coefficient"
	}
	return g
}

func basisGrid(part *kernel.Part, index, headDim int) grid {
	g := newGrid(part, 0, headDim)
	g.Title, g.Row, g.Column, g.Origin = fmt.Sprintf("key basis, operand %d", index), "row", "channel", "page"
	return g
}

func newGrid(part *kernel.Part, first, channels int) grid {
	g := grid{QuadBits: part.QuadBits, Scales: part.Scales}
	for channel := 0; channel < channels; channel += plan.QuadChannels {
		g.Columns = append(g.Columns, first+channel)
	}
	for token := range g.Rows {
		g.Rows[token] = make([]quad, len(g.Columns))
	}
	for lane := range ir.WarpLanes {
		for i := range part.Quads {
			cell := plan.CellOf(part, lane, i)
			g.Rows[cell.Token][cell.Channel/plan.QuadChannels] = locate(part.Runs, lane, i*part.QuadBits)
		}
	}
	for _, run := range part.Runs {
		g.Loads = append(g.Loads, load{run, ir.WarpLanes * run.Bits / 8})
	}
	return g
}

// locate finds a bit of a lane's string.
func locate(runs []kernel.Run, lane, bit int) quad {
	load := 0
	for ; bit >= runs[load].Bits; load++ {
		bit -= runs[load].Bits
	}
	bit += lane * runs[load].Bits
	return quad{Lane: lane, Load: load, Byte: runs[load].Offset + bit/8, Bit: bit % 8}
}
