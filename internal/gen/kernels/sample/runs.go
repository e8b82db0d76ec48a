package sample

import (
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

const (
	// A block takes a part of the vocabulary.
	partRuns    = 8
	partThreads = partRuns * ir.WarpLanes
	partTokens  = partRuns * runTokens

	editsDoc = "has a list for each edited row: where the seen tokens of each part start, and where the last end, in words from the " +
		"list's start; those tokens, each as its place in its part plus part_tokens times its count in the answer; " +
		"the number of biases; and a token and an f32 for each"
)

func buildRuns() (*ir.Kernel, error) {
	head := ir.Kernel{
		Name:      "sample_runs",
		Family:    "sample_runs",
		Doc:       "Applies the bias and penalties, and summarises each run of the vocabulary. The grid is (rows, parts).",
		Threads:   partThreads,
		Constants: map[string]int{"part_tokens": partTokens, "run_tokens": runTokens, "run_bytes": runBytes},
	}
	return tile.Build(head, func(b *tile.Builder) {
		r := newRow(b)
		edits := b.Param("edits", ir.Ptr, editsDoc)
		run := b.BlockY().Mul(partRuns).Add(b.Warp()).Named("run")
		first := r.firstToken(run)
		b.AwaitEarlier()
		b.AdmitNext()

		logits := r.loadLogits(first)
		edited := b.Vars("edited", logits)
		b.If(r.edited, func() { tile.Assign(edited, r.edit(logits, first, edits.At(r.editsStart, 4))) })
		b.If(run.Lt(r.runs), func() { r.summarise(run, logits, ordered(tile.Values(edited))) })
	})
}

// edit returns the logits after the bias and the penalties.
func (r *row) edit(logits []tile.Val, first, list tile.Val) []tile.Val {
	marks, biases := r.spreadEdits(list)
	r.Note("The host may not have seen the last token yet.")
	latest := r.Var("latest", r.Int(-1))
	r.If(r.inFlight.Ge(0), func() { latest.Set(r.results.At(r.inFlight, resultBytes).Load(0, 1)[0]) })
	values := make([]tile.Val, laneTokens)
	for i, logit := range logits {
		isLatest := latest.Eq(first.Add(i)).Select(r.Int(1), 0)
		count := marks[i].Sub(1).Max(0).Add(isLatest).Named("count")
		x := logit.Add(biases[i])
		repeated := x.Gt(0).Select(x.Div(r.repetition), x.Mul(r.repetition))
		x = marks[i].Add(isLatest).Gt(0).Select(repeated, x)
		values[i] = count.Gt(0).Select(count.ToFloat().Fma(r.frequency.Neg(), x).Sub(r.presence), x)
	}
	return values
}

// spreadEdits returns a mark and a bias for each of the lane's tokens. A mark is
// zero for a token that was not seen, and otherwise one more than its count.
func (r *row) spreadEdits(list tile.Val) (marks, biases []tile.Val) {
	marksAt, biasesAt := r.Shared(4*partTokens), r.Shared(4*partTokens)
	part, own, zero := r.BlockY(), r.Thread().Mul(4*laneTokens).Named("own"), r.Int(0)
	r.Note("Spread the part's edits over its tokens.")
	for i := 0; i < 4*laneTokens; i += 16 {
		own.Store(marksAt+i, zero, zero, zero, zero)
		own.Store(biasesAt+i, zero, zero, zero, zero)
	}
	r.Barrier()
	r.For("seen", list.Word(part).Add(r.Thread()), list.Word(part.Add(1)), partThreads, func(at tile.Val) {
		entry := list.Word(at).Named("entry")
		entry.Rem(partTokens).Mul(4).Store(marksAt, entry.Div(partTokens).Add(1))
	})
	biasList := list.At(list.Word(r.vocab.CeilDiv(partTokens)), 4).Named("bias_list")
	r.For("bias", r.Thread(), biasList.Word(0), partThreads, func(index tile.Val) {
		pair := biasList.At(index, 8)
		token, bias := pair.Load(4, 1)[0], pair.Load(8, 1)[0]
		r.If(token.Div(partTokens).Eq(part), func() { token.Rem(partTokens).Mul(4).Store(biasesAt, bias) })
	})
	r.Barrier()
	for i := 0; i < 4*laneTokens; i += 16 {
		marks, biases = append(marks, own.Load(marksAt+i, 4)...), append(biases, own.Load(biasesAt+i, 4)...)
	}
	return tile.Named("mark", marks), tile.Named("bias", tile.Floats(biases))
}

func (r *row) summarise(run tile.Val, logits, values []tile.Val) {
	first := r.firstToken(run)
	scores := r.Vars("score", values)
	r.If(r.temperature.Gt(0), func() {
		score := r.scorer()
		for i, s := range scores {
			s.Set(score(values[i], first.Add(i)))
		}
	})
	r.Note("A tie goes to the lower id.")
	best := choice{tile.Fold(tile.Values(scores), tile.Val.Max), first.Add(laneTokens - 1)}
	for i := laneTokens - 2; i >= 0; i-- {
		best.token = scores[i].Eq(best.score).Select(first.Add(i), best.token)
	}
	best = best.acrossWarp()
	all, at := warpSoftmax(logits, logitRate), r.summaries.At(run, summaryBytes)
	r.If(r.Lane().Eq(0), func() { at.Store(0, best.score, best.token, all.peak, all.mass) })

	spread := r.Var("spread", r.Float(0))
	r.If(r.wantsEntropy, func() {
		spread.Set(all.spread(logits))
		r.If(r.Lane().Eq(0).And(r.filtered.Not()), func() { at.Store(spreadOffset, spread.Val) })
	})
	r.If(r.filtered, func() {
		tempered, bestValue := warpSoftmax(values, r.temperedRate()), values[0]
		for i := 1; i < laneTokens; i++ {
			bestValue = best.token.Rem(laneTokens).Eq(i).Select(values[i], bestValue)
		}
		r.If(best.token.Div(laneTokens).Eq(first.Div(laneTokens)), func() { at.Store(16, bestValue, tempered.peak, tempered.mass, spread.Val) })
		for i := 0; i < laneTokens; i += 4 {
			r.values.At(first, 4).Store(4*i, values[i:i+4]...)
		}
	})
}
