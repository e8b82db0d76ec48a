package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// Decode can do merge's work itself. A row's slots are the leaves of a tree, and the
// last warp to arrive at a node joins its children and carries on upwards. No warp waits
// for another, and the order of the sums does not depend on who came last.
//
// A node's total replaces its first slot. Arrivals are counted at the first slot of its
// second child, which no other node has in that place.

// joinShift is the binary logarithm of a node's children.
const joinShift = 4

// tree is what decode needs to join rows.
type tree struct {
	arrivals, levels tile.Val
	out              destination
}

func treeParams(b *tile.Builder) tree {
	return tree{
		arrivals: b.Param("arrivals", ir.Ptr, "is i32 [slot][head]: counters that are zero before and after a launch."),
		levels: b.Param("join_levels", ir.I32, "is zero to leave the partial results for merge. Otherwise rows are written to out, "+
			"and none may have more than 2^(join_shift · join_levels) segments."),
		out: destinationParams(b),
	}
}

// node is some adjacent subtrees of a row.
type node struct {
	row, firstSlot, children, root tile.Val
	// shift is the binary logarithm of the distance between the children's slots.
	shift tile.Val
}

func (n node) slot(child tile.Val) tile.Val { return n.firstSlot.Add(child.Shl(n.shift)) }

// climb takes the warp's partial result for a segment as far up as it is the last to come.
func (d *decoder) climb(segment tile.Val) {
	b := d.b
	levels := b.Var("levels", d.tree.levels)
	b.For("level", 0, d.tree.levels, 1, func(level tile.Val) {
		b.If(level.Lt(levels), func() {
			n := d.nodeAbove(segment, level)
			last := d.arrive(n)
			b.If(last, func() { d.joinNode(n) })
			levels.Set(last.And(n.root.Not()).Select(levels.Val, 0))
		})
	})
}

func (d *decoder) nodeAbove(segment, level tile.Val) node {
	s := d.segment(segment)
	shift := level.Mul(joinShift).Named("shift")
	width := d.b.Int(1 << joinShift).Shl(shift).Named("width")
	start := s.slot.Sub(s.rowSlot).And(d.b.Int(0).Sub(width)).Named("start")
	return node{
		row: s.row, firstSlot: s.rowSlot.Add(start), shift: shift, root: s.rowSlots.Le(width).Named("root"),
		children: s.rowSlots.Sub(start).Min(width).Sub(1).Shr(shift).Add(1).Named("children"),
	}
}

// arrive publishes what the warp has stored, and reports whether all other children have come.
func (d *decoder) arrive(n node) tile.Val {
	b := d.b
	b.Note("Count this warp in. The last one resets the counter.")
	awaited := b.Var("awaited", n.children.Sub(1))
	b.WarpBarrier()
	b.If(b.Lane().Eq(0).And(awaited.Gt(0)), func() {
		head, _ := d.head(0, b.Int(0))
		counter := d.tree.arrivals.At(n.slot(b.Int(1)).Mul(d.heads).Add(head), 4).Named("counter")
		awaited.Set(awaited.Sub(b.Emit(ir.AtomicAdd, 0, counter, 1)[0]))
		b.If(awaited.Eq(0), func() { counter.Store(0, b.Int(0)) })
	})
	b.WarpBarrier()
	return awaited.Shuffle(0).Eq(0).Named("came_last")
}

// joinNode gives each of the warp's heads a team.
func (d *decoder) joinNode(n node) {
	b, t := d.b, newTeam(d.b, d.HeadDim)
	warpHeads, batch := d.Launch.HeadSets*plan.SetHeads, d.joinBatch(t)
	b.Note("Join the children.")
	b.For("heads_done", 0, d.group.Sub(d.firstHead).Min(warpHeads), ir.WarpLanes/t.lanes, func(done tile.Val) {
		own := done.Add(b.Lane().Div(t.lanes))
		head, exists := d.head(0, own.Min(warpHeads-1))
		result := func(child tile.Val) tile.Val { return n.slot(child).Mul(d.heads).Add(head) }
		total := newJoiner(t)
		total.gather(source{d.results, tile.Val.Fresh, result}, 0, n.children, batch, batch)
		writes := exists.And(own.Lt(warpHeads))
		b.IfElse(n.root, func() {
			x := total.finished(d.ValueFormat)
			b.If(writes, func() { d.tree.out.write(t, n.row, head, x) })
		}, func() {
			b.WarpBarrier()
			b.If(writes, func() { total.leave(d.results, result(b.Int(0))) })
		})
	})
}

// joinBatch is how many partial results fit in the registers that tiles and accumulators have left.
func (d *decoder) joinBatch(t team) int {
	const most = 4
	accumulators := d.Launch.HeadSets * d.HeadDim / 8
	floats := d.HeadDim / t.lanes
	return min(max((d.Launch.AheadWords+accumulators-floats)/(floats+2), 1), most)
}
