package dense

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// These describe an adapter's slot and what shrink writes, as package lowrank does.
const (
	pairRanks     = 16
	pairSplits    = 8
	upPanelBytes  = 2 * pieceBytes
	upQuadVectors = 4
)

// upPairs is the second half of the rows' adapters. A streaming matmul's finishers are idle
// while it reads a panel, so they can do the work of an expand kernel and save its launch.
type upPairs struct {
	*tile.Builder
	rowSlots, slots, thin, slotBytes, stepBytes, upOffset  tile.Val
	topRank, parts, splits, secondPanel, thirdPanel, sides tile.Val
}

func pairParams(b *tile.Builder) *upPairs {
	return &upPairs{
		Builder:     b,
		rowSlots:    b.Param("row_slots", ir.Ptr, "is i32 [rows]: each row's adapter slot, or -1"),
		slots:       b.Param("slots", ir.Ptr, "is as for shrink"),
		thin:        b.Param("thin", ir.Ptr, "is what shrink made"),
		slotBytes:   b.Param("slot_bytes", ir.I32, "is as for shrink"),
		stepBytes:   b.Param("step_bytes", ir.I32, "is as for shrink"),
		upOffset:    b.Param("up_offset", ir.I32, "is where a slot's first up matrices start"),
		topRank:     b.Param("top_rank", ir.I32, "is as for shrink"),
		parts:       b.Param("parts", ir.I32, "is as for shrink"),
		splits:      b.Param("thin_splits", ir.I32, "is the splits of shrink, at most 8"),
		secondPanel: b.Param("second_panel", ir.I32, "is the first panel of the second stacked part"),
		thirdPanel:  b.Param("third_panel", ir.I32, "is the first panel of the third stacked part"),
		sides:       b.Param("sides", ir.I32, "is as for expand"),
	}
}

// addTo adds a row's pair to the lane's quad of a panel. Every lane of the warp takes part, and
// those past the last row add nothing.
func (u *upPairs) addTo(quad []*tile.Var, panel, row, rows tile.Val) {
	index := u.Var("slot_index", u.Int(-1))
	u.If(row.Lt(rows), func() { index.Set(u.rowSlots.Word(row)) })
	slot, inTeam := u.slots.At(index.Max(0), u.slotBytes).Named("slot"), u.Lane().Rem(panelTeam)
	even := panel.Ge(u.thirdPanel).Select(u.Int(2), panel.Ge(u.secondPanel).Select(u.Int(1), 0)).Named("part")
	parts, ranks := []tile.Val{even, even.Add(u.sides).Sub(1)}, u.Vars("pair_rank", []tile.Val{u.Int(0), u.Int(0)})
	u.If(index.Ge(0), func() { tile.Assign(ranks, []tile.Val{slot.Word(parts[0]), slot.Word(parts[1])}) })
	up := slot.Offset(u.upOffset).At(panel, upPanelBytes).At(inTeam, upQuadVectors*vectorBytes).Named("up")
	u.For("first_rank", 0, ranks[0].Max(ranks[1]).Highest(tile.WholeWarp), pairRanks, func(first tile.Val) {
		var weights [2][]tile.Val
		for side := range weights {
			weights[side] = u.loadUp(first.Lt(ranks[side]), up.At(first.Div(pairRanks), u.stepBytes), side)
		}
		for side, part := range parts {
			thin := u.thin.At(row.Mul(u.parts).Add(part).Mul(u.topRank).Add(first).Add(inTeam.Mul(2)), 4).Named("thin_at")
			u.multiply(quad[side], quad[side+2], weights[side], u.addSplits(first.Lt(ranks[side]), thin, rows))
		}
	})
}

// loadUp returns 16 ranks of the even or the odd outputs of a quad.
func (u *upPairs) loadUp(wanted, up tile.Val, side int) []tile.Val {
	words := u.EqualVars("up", 4*upQuadVectors, u.Int(0))
	u.If(wanted, func() {
		for i := range upQuadVectors {
			tile.Assign(words[4*i:][:4], up.Load(side*pieceBytes+i*vectorBytes, 4))
		}
	})
	return tile.Values(words)
}

// addSplits returns the lane's two ranks of a thin row, rounded as expand does.
func (u *upPairs) addSplits(wanted, thin, rows tile.Val) tile.Val {
	pair := u.Var("thin_pair", u.Int(0))
	u.If(wanted, func() {
		sums := tile.Floats(thin.Load(0, 2))
		for split := 1; split < pairSplits; split++ {
			for i, term := range tile.Floats(thin.At(u.splits.Sub(1).Min(split).Mul(rows), u.parts.Mul(u.topRank).Mul(4)).Load(0, 2)) {
				sums[i] = sums[i].Add(u.splits.Gt(split).Select(term, 0))
			}
		}
		pair.Set(tile.BF16.Pack(sums[0], sums[1]))
	})
	return pair.Val
}

// multiply hands the lanes' ranks round the team.
func (u *upPairs) multiply(first, second *tile.Var, weights []tile.Val, own tile.Val) {
	team := u.Lane().And(-panelTeam)
	for lane := range panelTeam {
		low, high := tile.BF16.Unpack(own.Shuffle(team.Add(lane)))
		for i, sum := range []*tile.Var{first, second} {
			lowWeight, highWeight := tile.BF16.Unpack(weights[2*lane+i])
			sum.Set(high.Fma(highWeight, low.Fma(lowWeight, sum)))
		}
	}
}
