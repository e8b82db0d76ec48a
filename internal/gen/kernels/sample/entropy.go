package sample

import "github.com/kerf/kerf/internal/ir/tile"

// The entropy of a softmax is ln(mass) + spread/mass, where the spread is the sum of each
// weight times its logit's depth below the peak.

// depth is bounded where the weight is zero anyway, since infinity times zero is NaN.
func depth(x, peak tile.Val) tile.Val { return peak.Sub(x).Min(128) }

// spread returns that of all lanes' logits, whose softmax s is.
func (s softmax) spread(logits []tile.Val) tile.Val {
	terms := make([]tile.Val, len(logits))
	for i, x := range logits {
		terms[i] = weight(x, s.peak, logitRate).Mul(depth(x, s.peak))
	}
	return tile.Fold(terms, tile.Val.Add).Sum(tile.WholeWarp).Named("spread")
}

func (b *block) writeEntropy(result tile.Val, all softmax) {
	spread := b.Var("spread", b.Float(0))
	b.ownRuns(func(run tile.Val) {
		_, s := b.summary(run)
		own := b.summaries.At(run, summaryBytes).Load(spreadOffset, 1)[0].AsFloat()
		spread.Set(s.mass.Fma(depth(s.peak, all.peak), own).Fma(weight(s.peak, all.peak, logitRate), spread))
	})
	entropy := b.sum(spread.Val).Div(all.mass).Add(ln(all.mass)).Named("entropy")
	b.If(b.Thread().Eq(0), func() { result.Store(entropyOffset, entropy) })
}
