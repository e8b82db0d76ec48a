package sample

import (
	"math"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

func buildPick() (*ir.Kernel, error) {
	head := ir.Kernel{
		Name:    "sample_pick",
		Family:  "sample_pick",
		Doc:     "Draws each row's token in one block, and finds its likeliest tokens and its entropy in another. The grid is (rows, 2).",
		Threads: blockThreads,
	}
	return tile.Build(head, func(builder *tile.Builder) {
		b := newBlock(newRow(builder))
		result, draws := b.results.At(b.BlockX(), resultBytes).Named("result"), b.BlockY().Eq(0)
		b.AdmitNext()
		b.If(draws.Or(b.topCount.Gt(0)).Or(b.wantsEntropy), func() {
			b.AwaitEarlier()
			best, all := b.joinRuns()
			b.IfElse(draws, func() { b.writeDraw(result, best.token, all) }, func() {
				b.If(b.wantsEntropy, func() { b.writeEntropy(result, all) })
				b.If(b.topCount.Gt(0), func() { b.writeLikeliest(result, all) })
			})
		})
	})
}

// joinRuns returns the summary of the whole vocabulary.
func (b *block) joinRuns() (choice, softmax) {
	best, seen := b.Vars("best", noChoice(b.Builder).fields()), b.emptySoftmax()
	b.ownRuns(func(run tile.Val) {
		c, s := b.summary(run)
		c.offer(best, run.Lt(b.runs))
		tile.Assign(seen, softmaxOf(seen).join(s, logitRate).fields())
	})
	w := b.gather(append(choiceOf(best).acrossWarp().fields(), softmaxOf(seen).acrossWarp(logitRate).fields()...)...)
	return choice{w[0], w[1]}.acrossWarp(), softmax{w[2], w[3]}.acrossWarp(logitRate)
}

func (b *block) emptySoftmax() []*tile.Var {
	return b.Vars("seen", softmax{b.Float(lowest), b.Float(0)}.fields())
}

func (b *block) joinSoftmax(rate tile.Val, of func(run tile.Val) softmax) softmax {
	seen := b.emptySoftmax()
	b.ownRuns(func(run tile.Val) { tile.Assign(seen, softmaxOf(seen).join(of(run), rate).fields()) })
	w := b.gather(softmaxOf(seen).acrossWarp(rate).fields()...)
	return softmax{w[0], w[1]}.acrossWarp(rate)
}

// writeDraw writes the drawn token, and clears the places that writeLikeliest leaves.
func (b *block) writeDraw(result, unfiltered tile.Val, all softmax) {
	token := b.Var("token", unfiltered)
	b.If(b.filtered, func() { token.Set(b.filteredToken(unfiltered)) })
	b.If(b.Thread().Eq(0), func() { result.Store(0, token.Val, all.logProb(b.logits.Word(token).AsFloat())) })
	b.If(b.Thread().Eq(0).And(b.wantsEntropy.Not()), func() { result.Store(entropyOffset, b.Float(0)) })
	b.If(b.Thread().Eq(0), func() { result.Store(entropyOffset+4, b.Int(0)) })
	b.If(b.Thread().Gt(b.topCount).And(b.Thread().Le(topTokens)), func() {
		result.At(b.Thread(), pairBytes).Store(0, b.Int(-1), b.Float(0))
	})
}

// writeLikeliest finds each token as the best of those that the one before it beats.
func (b *block) writeLikeliest(result tile.Val, all softmax) {
	logits := numbers{
		peak: func(run tile.Val) tile.Val {
			_, s := b.summary(run)
			return s.peak.Min(math.MaxFloat32)
		},
		load: func(first tile.Val) []tile.Val { return ordered(b.loadLogits(first)) },
	}
	floor := b.peaksFloor(logits, b.topCount, b.Float(minusInfinity))
	previous := b.Vars("previous", choice{b.Float(-minusInfinity), b.Int(0)}.fields())
	b.For("place", 0, b.topCount, 1, func(place tile.Val) {
		best := b.Vars("best", noChoice(b.Builder).fields())
		b.eachAbove(logits, floor, func(logit, token tile.Val) {
			c := choice{logit, token}
			c.offer(best, logit.Gt(floor).And(choiceOf(previous).beats(c)))
		})
		next := b.best(choiceOf(best))
		tile.Assign(previous, next.fields())
		b.If(b.Thread().Eq(0), func() {
			result.At(place, pairBytes).Store(pairBytes, next.token.Eq(noToken).Select(b.Int(-1), next.token), all.logProb(next.score))
		})
	})
}
