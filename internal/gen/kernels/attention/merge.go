package attention

import (
	"slices"

	"github.com/kerf/kerf/internal/gen/plan"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	mergeThreads = 256
	mergeTeams   = mergeThreads / teamLanes
	// mergeSlots is how many partial results a team has in flight at once.
	mergeSlots = 4
)

// partial is a softmax over some of a row's tokens.
type partial struct {
	maximum, sum tile.Val
	output       vector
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
		// A sum of zero marks a repeated slot, which must not count twice.
		weight := p.sum.Gt(0).Select(exp2(p.maximum.Sub(raised)), 0).Named("weight")
		r.sum.Set(p.sum.Fma(weight, r.sum))
		for i, out := range r.output {
			out.Set(p.output[i].Fma(weight, out))
		}
	}
}

func buildMerge(a *plan.Attention) (*ir.Kernel, error) {
	return tile.Build(ir.Kernel{
		Name:   a.Merge,
		Family: "merge",
		Doc: "Joins each row's partial results, and undoes the values' rotation. A block has block_teams " +
			"teams, and 2^team_shift of them share one head of one row.",
		Threads:   mergeThreads,
		Constants: map[string]int{"block_teams": mergeTeams, "team_slots": mergeSlots},
	}, func(b *tile.Builder) {
		results := partialParams(b)
		slots := b.Param("slots", ir.Ptr, "is i32 [row][2]: its first and end slot. A row with none gives zeros.")
		out := b.Param("out", ir.Ptr, "is bf16 [row][head][channel].")
		rows := b.Param("rows", ir.I32, "is the number of rows.")
		heads := b.Param("heads", ir.I32, "is the number of query heads.")
		shift := b.Param("team_shift", ir.I32, "is the binary logarithm of the teams for one vector.")

		teams := b.Int(1).Shl(shift).Named("teams")
		part := team(b).And(teams.Sub(1)).Named("part")
		wanted := b.BlockX().Mul(mergeTeams).Add(team(b)).Shr(shift)
		index := wanted.Min(rows.Mul(heads).Sub(1)).Named("index")
		row, head := index.Div(heads).Named("row"), index.Rem(heads).Named("head")
		span := slots.At(row, 8).Load(0, 2)
		end := span[1].Named("end")

		total := running{
			maximum: b.Var("maximum", b.Float(lowest)),
			sum:     b.Var("sum", b.Float(0)),
			output:  b.Vars("out", slices.Repeat([]tile.Val{b.Float(0)}, a.HeadDim/teamLanes)),
		}
		b.For("slot", span[0].Add(part), end, teams.Mul(mergeSlots), func(first tile.Val) {
			var loaded []partial
			for i := range mergeSlots {
				slot := first.Add(teams.Mul(i))
				present := slot.Lt(end)
				p := results.load(b, present.Select(slot, first).Mul(heads).Add(head), a.HeadDim)
				p.sum = present.Select(p.sum, 0)
				loaded = append(loaded, p)
			}
			total.join(loaded...)
		})
		joinTeams(b, total, part, shift, a.HeadDim)

		x := vector(tile.Values(total.output)).times(total.sum.Gt(0).Select(total.sum.Apply(ir.Rcp), 0))
		if a.ValueFormat.Rotated() {
			b.Note("Undo the rotation.")
			x = x.mix(b).flip(b, a.ValueFormat.Signs)
		}
		b.If(part.Eq(0).And(wanted.Eq(index)), func() {
			x.storeHalves(tile.BF16, out.At(index, 2*a.HeadDim).At(member(b), 2*plan.QuadChannels), inOrder)
		})
	})
}

func (p partials) load(b *tile.Builder, result tile.Val, headDim int) partial {
	stats := tile.Floats(p.stats.At(result, 8).Load(0, 2))
	address := p.outputs.At(result, 4*headDim).At(member(b), 4*plan.QuadChannels)
	return partial{maximum: stats[0], sum: stats[1], output: loadVector(address, headDim)}
}

// joinTeams leaves the total of a vector's teams with the first. Each round, the
// upper half hands its sums to the lower. A team writes once, so one barrier a round is enough.
func joinTeams(b *tile.Builder, total running, part, shift tile.Val, headDim int) {
	outputs, stats := b.Shared(mergeTeams*headDim*4), b.Shared(mergeTeams*8)
	outputOf := func(team tile.Val) tile.Val {
		return team.Mul(4 * headDim).Add(member(b).Mul(4 * plan.QuadChannels)).Add(outputs)
	}
	b.Note("Join the teams of one vector.")
	b.For("round", 0, shift, 1, func(round tile.Val) {
		lower := b.Int(1).Shl(shift.Sub(round).Sub(1)).Named("lower")
		b.If(part.Ge(lower).And(part.Lt(lower.Mul(2))), func() {
			own := vector(tile.Values(total.output))
			for patch := range own.patches() {
				outputOf(team(b)).Store(4*patch*plan.PatchChannels, own.quad(patch)...)
			}
			b.If(member(b).Eq(0), func() { team(b).Mul(8).Store(stats, total.maximum.Val, total.sum.Val) })
		})
		b.Barrier()
		b.If(part.Lt(lower), func() {
			other := team(b).Add(lower).Named("other")
			pair := tile.Floats(other.Mul(8).Load(stats, 2))
			total.join(partial{maximum: pair[0], sum: pair[1], output: loadVector(outputOf(other), headDim)})
		})
	})
}
