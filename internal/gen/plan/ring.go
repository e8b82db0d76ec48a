package plan

import (
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// PrefillUnits is the number of warps in a block of prefill that hold query rows.
const PrefillUnits = 8

const (
	// hopperSharedBytes is the most that a block can have, less room for its signals.
	hopperSharedBytes = 226 << 10
	// LookupRowBytes is the room that an index of two Lookups takes in shared memory.
	LookupRowBytes = 256
)

// Ring is how Hopper's prefill holds each side in shared memory.
type Ring struct {
	Stages, Tiles int
	// Fillers is the number of warps that fill a side's stages.
	Fillers int
	// The registers of a lane that attends, and of one that fills.
	AttendRegisters, FillRegisters int
	// AheadWords is the largest cold side that is fetched a tile ahead of its use.
	AheadWords int
}

// planRing takes the longest stages for which there are registers and shared memory.
func planRing(a *Attention) Ring {
	if a.HeadDim%PatchChannels != 0 || a.HeadDim > sliceChannels {
		return Ring{}
	}
	r := Ring{Stages: 2, Tiles: 8, Fillers: 2, AttendRegisters: 208}
	switch {
	case a.HeadDim > 128:
		r.Tiles = 4
	case a.KeyFormat.Compressed() || a.ValueFormat.Compressed():
		// Two warps a side expand more slowly than the products consume.
		r.Fillers, r.AttendRegisters = 4, 200
	}
	warps := PrefillUnits + 2*r.Fillers
	spare := warps*laneRegisters(warps) - PrefillUnits*r.AttendRegisters
	r.FillRegisters = spare / (2 * r.Fillers) / 8 * 8
	r.AheadWords = (r.FillRegisters - 32) / 2
	for tileBytes := 2 * a.HeadDim * kernel.TileTokens; r.Tiles >= r.Fillers; r.Tiles /= 2 {
		if (2*r.Stages*r.Tiles+PrefillUnits)*tileBytes+lookupBytes(a) <= hopperSharedBytes {
			return r
		}
	}
	return Ring{}
}

// lookupBytes is the shared memory of an entry's tables, which lie there in pairs.
func lookupBytes(a *Attention) (bytes int) {
	var rows []int
	for i, f := range []*kernel.Format{a.KeyFormat, a.ValueFormat} {
		for _, part := range f.Parts(a.HeadDim) {
			if l := LookupOf(part.Coding, i == 0); l != nil {
				rows = append(rows, len(l.Entries))
			}
		}
	}
	for pair := range slices.Chunk(rows, 2) {
		bytes += slices.Max(pair) * LookupRowBytes
	}
	return bytes
}
