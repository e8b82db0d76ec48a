package lowrank

import (
	"fmt"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// A site is the one to three matrices that a matmul multiplies one input by: its parts. A slot
// holds a pair for each part of a site, as a header and then a step for every 16 ranks.
// So a lower rank is a leading run of bytes.
//
// The header is i32 [4] ranks and f32 [4] scales, by part. A step is bf16, in blocks of two pieces
// of 16 bytes for each lane 4g+t. First come the down matrices, by part and by slab of 32 inputs:
// piece p has inputs 8t to 8t+7 of rank g+8p. Then come the up matrices, by panel of 32 outputs:
// piece p has ranks 4t and 4t+1 of outputs 4g+p and 4g+2+p, and then their ranks 4t+2 and 4t+3.
// Stacked parts start panels of their own. Two interleaved parts are the even and the odd outputs.
const (
	maxRank  = 256
	maxParts = 3

	stepRanks    = 16
	slabInputs   = 32
	panelOutputs = 32
	// bandRows is the width of a product on the tensor cores.
	bandRows = 8

	laneBytes   = 16
	pieceBytes  = ir.WarpLanes * laneBytes
	blockBytes  = 2 * pieceBytes
	headerBytes = 256

	// A group's record is its slot, or -1 for none, and its number of rows. Those follow,
	// with the last repeated to fill the group.
	groupHeadBytes = 8

	pairWarps   = 4
	pairThreads = pairWarps * ir.WarpLanes
)

// BuildPairs returns the kernels for plain pairs of any size, and their names.
func BuildPairs() (names []string, kernels []*ir.Kernel, err error) {
	return tile.BuildAll(
		shrinkTile{rows: 8, slabs: 4}.build,
		shrinkTile{rows: 32, slabs: 2}.build,
		expandTile{rows: 8, panels: 4, steps: 1}.build,
		expandTile{rows: 8, panels: 1, steps: 4}.build,
		expandTile{rows: 32, panels: 1, steps: 2}.build,
		buildLookup,
		buildPickRanks,
	)
}

// group is a block's rows, which share a slot.
type group struct {
	*batch
	height              int
	record, count, slot tile.Val
	// present is false for rows with no slot.
	present                      tile.Val
	thin, topRank, parts         tile.Val
	splits, stepBytes, partBytes tile.Val
}

// newGroup reads what the host wrote, and so needs no wait.
func (b *batch) newGroup(height int) *group {
	groups := b.Param("groups", ir.Ptr, fmt.Sprintf("is a record of i32 for each group: its slot or -1, its number of rows, and %d rows, the last repeated", height))
	slots := b.Param("slots", ir.Ptr, "is the site's pairs in each slot")
	slotBytes := b.Param("slot_bytes", ir.I32, "is the distance between slots")
	g := &group{
		batch: b, height: height,
		thin:      b.Param("thin", ir.Ptr, "is the products with the down matrices, f32 [splits][rows][parts][top_rank]"),
		topRank:   b.Param("top_rank", ir.I32, "is the highest rank of a slot, a multiple of 16"),
		parts:     b.Param("parts", ir.I32, "is the number of matrices in the site"),
		splits:    b.Param("splits", ir.I32, "is the number of blocks that share a sum over the inputs"),
		stepBytes: b.Param("step_bytes", ir.I32, "is the size of 16 ranks in a slot"),
		partBytes: b.Param("part_bytes", ir.I32, "is the size of one down matrix in a step"),
	}
	g.record = groups.At(b.BlockX(), groupHeadBytes+4*height).Named("record")
	head := g.record.Load(0, 2)
	g.present, g.count = head[0].Ge(0).Named("present"), head[1].Named("count")
	g.slot = slots.At(head[0].Max(0), slotBytes).Named("slot")
	return g
}

// member returns the row at a place in the group.
func (g *group) member(place tile.Val) tile.Val {
	return g.record.At(place, 4).Load(groupHeadBytes, 1)[0].Named("row")
}

// partRank returns the rank of a part in the group's slot.
func (g *group) partRank(part tile.Val) tile.Val {
	return loadWhere(g.Builder, "part_rank", g.present, g.slot.At(part, 4), 0, 1)[0]
}

// rowRanks returns the rank of the row at the lane's place, and the highest in the group.
func (g *group) rowRanks(laneRow tile.Val) (own, highest tile.Val) {
	own = g.rank(laneRow, maxRank)
	return own, own.Highest(tile.Lanes(g.height - 1)).Named("highest_rank")
}

// step returns the address of 16 ranks.
func (g *group) step(index tile.Val) tile.Val {
	return g.slot.Offset(g.Int(headerBytes)).At(index, g.stepBytes)
}

// thinAt returns the address of a product with a down matrix.
func (g *group) thinAt(split, row, part, rank tile.Val) tile.Val {
	return g.thin.At(split.Mul(g.rows).Add(row).Mul(g.parts).Add(part), g.topRank.Mul(4)).At(rank, 4)
}

// loadBlock returns a lane's two pieces, or zeros where the condition fails.
func loadBlock(b *tile.Builder, wanted, at tile.Val) [2][]tile.Val {
	words := b.EqualVars("w", 8, b.Int(0))
	b.If(wanted, func() { tile.Assign(words, append(at.Load(0, 4), at.Load(pieceBytes, 4)...)) })
	return [2][]tile.Val{tile.Values(words[:4]), tile.Values(words[4:])}
}
