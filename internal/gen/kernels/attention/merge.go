package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	mergeTeams = 16
	// mergeFloats is how many floats of partial results a lane has in flight at once.
	mergeFloats = 32
)

func buildMerge(a *plan.Attention) (*ir.Kernel, error) {
	lanes := widestTeam(a.HeadDim, ir.WarpLanes)
	teamSlots := max(mergeFloats*lanes/a.HeadDim, 1)
	return tile.Build(ir.Kernel{
		Name:   a.Merge,
		Family: "merge",
		Doc: "Joins each row's partial results, and undoes the values' rotation. A block has block_teams " +
			"teams, and 2^team_shift of them share one head of one row, reading team_slots slots at a time.",
		Threads:   mergeTeams * lanes,
		Constants: map[string]int{"block_teams": mergeTeams, "team_slots": teamSlots},
	}, func(b *tile.Builder) {
		results := partialParams(b)
		slots := b.Param("slots", ir.Ptr, "is i32 [row][2]: its first and end slot. A row with none is left alone.")
		out := destinationParams(b)
		rows := b.Param("rows", ir.I32, "is the number of rows.")
		heads := b.Param("heads", ir.I32, "is the number of query heads.")
		shift := b.Param("team_shift", ir.I32, "is the binary logarithm of the teams for one vector.")

		b.AdmitNext()
		t := team{b, lanes, a.HeadDim}
		teams := b.Int(1).Shl(shift).Named("teams")
		part := t.index().And(teams.Sub(1)).Named("part")
		wanted := b.BlockX().Mul(mergeTeams).Add(t.index()).Shr(shift)
		index := wanted.Min(rows.Mul(heads).Sub(1)).Named("index")
		row, head := index.Div(heads).Named("row"), index.Rem(heads).Named("head")
		span := slots.At(row, 8).Load(0, 2)
		busy := span[1].Sub(span[0]).CeilDiv(b.Int(teamSlots)).Min(teams).Named("busy_teams")

		b.AwaitEarlier()
		total := newJoiner(t)
		bySlot := source{results, tile.Val.Load, func(slot tile.Val) tile.Val { return slot.Mul(heads).Add(head) }}
		total.gather(bySlot, span[0].Add(part.Mul(teamSlots)), span[1], teams.Mul(teamSlots), teamSlots)

		b.Note("The first team of a vector joins the others.")
		handed := partials{outputs: b.Int(b.Shared(mergeTeams * a.HeadDim * 4)), stats: b.Int(b.Shared(mergeTeams * 8))}
		b.If(part.Gt(0).And(part.Lt(busy)), func() { total.leave(handed, t.index()) })
		b.Barrier()
		byTeam := source{handed, tile.Val.Load, func(other tile.Val) tile.Val { return t.index().Add(other) }}
		total.gather(byTeam, 1, part.Eq(0).Select(busy, 0), min(teamSlots, 4), min(teamSlots, 4))

		x := total.finished(a.ValueFormat)
		b.If(part.Eq(0).And(wanted.Eq(index)).And(busy.Gt(0)), func() { out.write(t, row, head, x) })
	})
}
