package attention

import (
	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	mergeTeams = 32
	// mergeFloats is how many floats of partial results a lane has in flight at once.
	mergeFloats = 64
)

// partial is a softmax over some of a row's tokens.
type partial struct {
	maximum, sum tile.Val
	output       []tile.Val
}

// running is a partial held in variables.
type running struct {
	maximum, sum *tile.Var
	output       []*tile.Var
}

func (r running) join(others ...partial) {
	raised := r.maximum.Val
	for _, p := range others {
		raised = raised.Max(p.maximum)
	}
	scaleAll(append([]*tile.Var{r.sum}, r.output...), exp2(r.maximum.Sub(raised.Named("raised"))).Named("factor"))
	r.maximum.Set(raised)
	for _, p := range others {
		// A sum of zero marks a slot that saw no token, or a repeated one.
		weight := p.sum.Gt(0).Select(exp2(p.maximum.Sub(raised)), 0).Named("weight")
		r.sum.Set(p.sum.Fma(weight, r.sum))
		for i, out := range r.output {
			out.Set(p.output[i].Fma(weight, out))
		}
	}
}

func buildMerge(a *plan.Attention) (*ir.Kernel, error) {
	teamSlots := min(max(mergeFloats*teamLanes(a.HeadDim)/a.HeadDim, 1), 4)
	return tile.Build(ir.Kernel{
		Name:   a.Merge,
		Family: "merge",
		Doc: "Joins each row's partial results, and undoes the values' rotation. A block has block_teams " +
			"teams, and 2^team_shift of them share one head of one row.",
		Threads:   mergeTeams * teamLanes(a.HeadDim),
		Constants: map[string]int{"block_teams": mergeTeams, "team_slots": teamSlots},
	}, func(b *tile.Builder) {
		results := partialParams(b)
		slots := b.Param("slots", ir.Ptr, "is i32 [row][2]: its first and end slot. A row with none gives zeros.")
		out := b.Param("out", ir.Ptr, "is row 0 of the result: bf16 [head][channel].")
		outRowBytes := b.Param("out_row_bytes", ir.I32, "is the distance between rows of out.")
		rows := b.Param("rows", ir.I32, "is the number of rows.")
		heads := b.Param("heads", ir.I32, "is the number of query heads.")
		shift := b.Param("team_shift", ir.I32, "is the binary logarithm of the teams for one vector.")

		t := newTeam(b, a.HeadDim)
		teams := b.Int(1).Shl(shift).Named("teams")
		part := t.index().And(teams.Sub(1)).Named("part")
		wanted := b.BlockX().Mul(mergeTeams).Add(t.index()).Shr(shift)
		index := wanted.Min(rows.Mul(heads).Sub(1)).Named("index")
		row, head := index.Div(heads).Named("row"), index.Rem(heads).Named("head")
		span := slots.At(row, 8).Load(0, 2)
		end := span[1].Named("end")

		total := running{
			maximum: b.Var("maximum", b.Float(lowest)),
			sum:     b.Var("sum", b.Float(0)),
			output:  b.Vars("out", t.zeros()),
		}
		b.For("slot", span[0].Add(part), end, teams.Mul(teamSlots), func(first tile.Val) {
			var loaded []partial
			for i := range teamSlots {
				slot := first.Add(teams.Mul(i))
				present := slot.Lt(end)
				p := results.load(t, present.Select(slot, first).Mul(heads).Add(head))
				p.sum = present.Select(p.sum, 0)
				loaded = append(loaded, p)
			}
			total.join(loaded...)
		})
		joinTeams(t, total, part, shift)

		x := times(tile.Values(total.output), total.sum.Gt(0).Select(total.sum.Apply(ir.Rcp), 0))
		if a.ValueFormat.Rotated() {
			b.Note("Undo the rotation.")
			x = t.flip(t.mix(x), a.ValueFormat.Signs)
		}
		b.If(part.Eq(0).And(wanted.Eq(index)), func() {
			t.storeHalves(out.At(row, outRowBytes).At(head, 2*a.HeadDim), tile.BF16, x)
		})
	})
}

func (p partials) load(t team, result tile.Val) partial {
	stats := tile.Floats(p.stats.At(result, 8).Load(0, 2))
	return partial{maximum: stats[0], sum: stats[1], output: t.load(p.outputs.At(result, 4*t.headDim))}
}

// joinTeams leaves the total of a vector's teams with the first. Each round, the
// upper half hands its sums to the lower. A team writes once, so one barrier a round is enough.
func joinTeams(t team, total running, part, shift tile.Val) {
	b := t.b
	handed := partials{outputs: b.Int(b.Shared(mergeTeams * t.headDim * 4)), stats: b.Int(b.Shared(mergeTeams * 8))}
	b.Note("Join the teams of one vector.")
	b.For("round", 0, shift, 1, func(round tile.Val) {
		lower := b.Int(1).Shl(shift.Sub(round).Sub(1)).Named("lower")
		b.If(part.Ge(lower).And(part.Lt(lower.Mul(2))), func() {
			t.store(handed.outputs.At(t.index(), 4*t.headDim), tile.Values(total.output))
			b.If(t.member().Eq(0), func() { handed.stats.At(t.index(), 8).Store(0, total.maximum.Val, total.sum.Val) })
		})
		b.Barrier()
		b.If(part.Lt(lower), func() { total.join(handed.load(t, t.index().Add(lower))) })
	})
}
