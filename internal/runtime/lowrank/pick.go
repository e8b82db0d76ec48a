package lowrank

import (
	"encoding/binary"
	"math"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/runtime/kernel"
)

// LadderBytes is the size of a ladder on the device.
const LadderBytes = 8 * batch.MaxRungs

// PutLadder writes a ladder as PickRanks reads it.
func PutLadder(dst []byte, ladder *batch.Ladder) {
	for i, rung := range ladder {
		binary.LittleEndian.PutUint32(dst[8*i:], math.Float32bits(rung.Above))
		binary.LittleEndian.PutUint32(dst[8*i+4:], uint32(rung.Rank))
	}
}

// Pick is the choice of a step's ranks.
type Pick struct {
	// Ranks receives i32 [Rows]. Wanted is a rank for each row, or the batch.Placeholder whose entropy decides.
	Ranks, Wanted, Ladder kernel.Ptr
	// Entropies is the first of the step before, and EntropyBytes the distance to the next.
	Entropies          kernel.Ptr
	EntropyBytes, Rows int
}

// PickRanks launches a choice.
func (k *Kernels) PickRanks(p Pick) error {
	return k.pick.Launch(kernel.Grid{X: intmath.CeilDiv(p.Rows, k.pick.Constants["tile_rows"])}, generated.PickRanksArgs{
		Ranks: p.Ranks, Wanted: p.Wanted, Ladder: p.Ladder, Entropies: p.Entropies, EntropyBytes: int32(p.EntropyBytes), Rows: int32(p.Rows),
	})
}
