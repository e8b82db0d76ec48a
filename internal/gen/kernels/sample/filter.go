package sample

import "github.com/kerf/kerf/internal/ir/tile"

// maxTries bounds the draws for top-p. Each keeps a uniform share of the tokens
// or less, so even 2^20 tokens need more with a chance below 10^-20.
const maxTries = 64

// filter draws among the tokens that min-p, top-k and top-p keep. Each keeps the
// values above some floor.
type filter struct {
	*block
	numbers
	rate tile.Val
	all  softmax
}

// filteredToken returns the draw, given that of the whole vocabulary.
func (b *block) filteredToken(unfiltered tile.Val) tile.Val {
	f := &filter{block: b, rate: b.temperedRate()}
	f.peak = func(run tile.Val) tile.Val {
		_, s := b.filterSummary(run)
		return s.peak
	}
	f.load = func(first tile.Val) []tile.Val {
		at := b.values.At(first, 4)
		return tile.Named("value", tile.Floats(append(at.Load(0, 4), at.Load(16, 4)...)))
	}
	f.all = b.joinSoftmax(f.rate, func(run tile.Val) softmax {
		_, s := b.filterSummary(run)
		return s
	})
	token := b.Var("token", unfiltered)
	b.Note("A row of NaNs and minus infinities has no mass, and nothing to filter.")
	b.If(f.all.mass.Gt(0), func() { token.Set(f.drawKept(f.lowestFloor())) })
	return token.Val
}

// lowestFloor applies min-p and top-k.
func (f *filter) lowestFloor() tile.Val {
	floor := f.Var("floor", under(f.all.peak.Add(f.minGap)))
	f.If(f.topK.Gt(0), func() { floor.Set(f.exactFloor(f.numbers, f.topK, f.peaksFloor(f.numbers, f.topK, floor.Val))) })
	return floor.Val
}

// drawKept applies top-p without finding its floor. The best token above a lower floor
// is the draw if top-p keeps it; if not, the draw is among the tokens likelier than it.
func (f *filter) drawKept(start tile.Val) tile.Val {
	floor, token, open := f.Var("floor", start), f.Var("token", f.Int(0)), f.Var("open", f.Int(1))
	nucleus := f.topP.Lt(1).Named("nucleus")
	total := f.Var("total", f.all.mass)
	f.If(nucleus.And(start.Gt(minusInfinity)), func() { total.Set(f.massAbove(start)) })
	f.For("attempt", 0, nucleus.Select(f.Int(maxTries), 1), 1, func(tile.Val) {
		f.If(open.Ne(0), func() {
			token.Set(f.bestAbove(floor.Val))
			floor.Set(f.values.Word(token).AsFloat())
			open.Set(0)
			f.If(nucleus.And(floor.Lt(f.all.peak)), func() {
				open.Set(f.massAbove(floor.Val).Ge(total.Mul(f.topP)).Select(f.Int(1), 0))
			})
		})
	})
	return token.Val
}

func (f *filter) massAbove(floor tile.Val) tile.Val {
	mass := f.Var("mass", f.Float(0))
	f.eachAbove(f.numbers, floor, func(x, _ tile.Val) {
		mass.Set(mass.Add(x.Gt(floor).Select(weight(x, f.all.peak, f.rate), 0)))
	})
	return f.sum(mass.Val)
}

// bestAbove reads only the runs whose own best token is not above the floor.
func (f *filter) bestAbove(floor tile.Val) tile.Val {
	best, score := f.Vars("best", noChoice(f.Builder).fields()), f.scorer()
	f.visit(func(run, exists tile.Val) tile.Val {
		own, _ := f.summary(run)
		value, s := f.filterSummary(run)
		own.offer(best, exists.And(value.Gt(floor)))
		return value.Le(floor).And(s.peak.Gt(floor))
	}, func(first tile.Val) {
		f.For("token", first, first.Add(laneTokens), 1, func(token tile.Val) {
			value := f.values.Word(token).AsFloat().Named("value")
			kept := value.Gt(floor)
			f.If(kept, func() { choice{score(value, token), token}.offer(best, kept) })
		})
	})
	return f.best(choiceOf(best)).token
}
