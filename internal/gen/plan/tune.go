package plan

import (
	"fmt"

	"github.com/kerf/kerf/internal/ir"
)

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
