package lowrank

import (
	"encoding/binary"
	"slices"

	"github.com/kerf/kerf/runtime/kernel"
)

// NoSlot is the slot of a row that takes no pairs.
const NoSlot = -1

const (
	lowGroup, highGroup = 8, 32
	// fewRows is the most that go in low groups, which spread further but read the weights more often.
	fewRows = 64
)

// Groups is a list on the device that sorts a launch's rows into groups of one slot.
type Groups struct {
	List kernel.Ptr
	// Kinds is the most different slots among the rows, NoSlot included.
	Kinds int
}

func groupRows(rows int) int {
	if rows <= fewRows {
		return lowGroup
	}
	return highGroup
}

// groupCount is the worst case, so that launches do not depend on the rows' slots.
func groupCount(rows, kinds int) int {
	kinds = min(kinds, rows)
	return kinds + (rows-kinds)/groupRows(rows)
}

func recordBytes(rows int) int { return 4 * (2 + groupRows(rows)) }

// GroupsBytes returns the size of the list for so many rows, a multiple of 8.
func GroupsBytes(rows, kinds int) int { return groupCount(rows, kinds) * recordBytes(rows) }

// MaxGroupsBytes returns the size of the longest list for up to so many rows.
func MaxGroupsBytes(rows, kinds int) int {
	return max(GroupsBytes(rows, kinds), GroupsBytes(min(rows, fewRows), kinds))
}

// Grouper writes lists, and allocates nothing.
type Grouper struct {
	// open has, for each kind, one more than the index of the group that takes its next row, or zero.
	open []int
}

// NewGrouper returns a grouper for slots below a number.
func NewGrouper(slots int) *Grouper { return &Grouper{open: make([]int, slots+1)} }

// Write fills the first GroupsBytes of list, from the slot of each row.
func (g *Grouper) Write(list []byte, slots []int32, kinds int) {
	list = list[:GroupsBytes(len(slots), kinds)]
	height, size := groupRows(len(slots)), recordBytes(len(slots))
	clear(list)
	clear(g.open)
	used := 0
	for row, slot := range slots {
		open := &g.open[slot-NoSlot]
		if *open == 0 {
			used++
			*open = used
		}
		record := list[(*open-1)*size:][:size]
		count := int(binary.LittleEndian.Uint32(record[4:]))
		binary.LittleEndian.PutUint32(record, uint32(slot))
		binary.LittleEndian.PutUint32(record[4:], uint32(count+1))
		for place := count; place < height; place++ {
			binary.LittleEndian.PutUint32(record[8+4*place:], uint32(row))
		}
		if count+1 == height {
			*open = 0
		}
	}
	none := int32(NoSlot)
	for record := range slices.Chunk(list[used*size:], size) {
		binary.LittleEndian.PutUint32(record, uint32(none))
	}
}
