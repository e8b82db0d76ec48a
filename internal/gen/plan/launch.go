package plan

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

// SetHeads is the number of query heads in one of decode's right operands. Each
// takes two of the eight columns.
const SetHeads = 4

// Launch is the shape of the kernels.
type Launch struct {
	// Warps is the size of decode's block, of which each multiprocessor runs one.
	Warps int
	// HeadSets is how many sets of query heads share one reading of a page in
	// decode. A larger group takes more warps.
	HeadSets int
	// AheadWords is the largest tile that decode has registers to load ahead of its use.
	AheadWords int

	// StageTiles is how many tiles prefill expands into shared memory at once.
	StageTiles int
	// Slices is how many blocks of prefill share the output channels, SliceChannels each.
	Slices, SliceChannels int
	// Ring is the shape of Hopper's prefill, or zero if there is none.
	Ring Ring

	// PageWarps is how many warps encode a page: one for each tile, or one for
	// all if something is fitted to the whole page.
	PageWarps int
}

const (
	multiprocessorRegisters = 65536
	// What a lane of decode needs for addresses and softmax state, and to expand a patch.
	baseRegisters, expandRegisters = 36, 20
	// sliceChannels fills half of a lane's registers with prefill's outputs.
	sliceChannels = 256
)

func planLaunch(a *Attention) Launch {
	l := Launch{HeadSets: 1, StageTiles: 4, PageWarps: a.PageTokens / kernel.TileTokens}
	if a.Group > SetHeads && a.HeadDim <= 256 {
		l.HeadSets = 2
	}
	// The more warps, the more bytes are in flight.
	state := baseRegisters + l.HeadSets*(a.HeadDim/8+a.HeadDim/16)
	parts := slices.Concat(a.Cold.Keys, a.Cold.Values, a.Cold.Basis)
	for _, l.Warps = range []int{20, 16, 12, 8} {
		l.AheadWords = laneRegisters(l.Warps) - state
		if l.AheadWords >= Words(parts...)+expandRegisters {
			break
		}
	}

	if a.HeadDim > 128 {
		l.StageTiles = 2
	}
	l.Ring = planRing(a)
	l.Slices = intmath.CeilDiv(a.HeadDim, sliceChannels)
	l.SliceChannels = intmath.CeilDiv(a.HeadDim/kernel.BlockChannels, l.Slices) * kernel.BlockChannels

	if len(a.Cold.Basis) > 0 || slices.ContainsFunc(parts, func(p kernel.Part) bool { return p.Table != 0 }) {
		l.PageWarps = 1
	}
	return l
}

// SetWarps gives decode another number of warps. The kernel's name then says so,
// or a library would take it for the planned one from another folder.
func (a *Attention) SetWarps(warps int) {
	if l := &a.Launch; warps != l.Warps {
		l.AheadWords += laneRegisters(warps) - laneRegisters(l.Warps)
		l.Warps = warps
		a.Decode += fmt.Sprint("_w", warps)
	}
}

// laneRegisters is what each lane gets when so many warps share a multiprocessor.
func laneRegisters(warps int) int { return multiprocessorRegisters / (warps * ir.WarpLanes) / 8 * 8 }
