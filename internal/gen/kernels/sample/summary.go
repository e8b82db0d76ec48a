package sample

import (
	"math"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// A row's scratch memory is a summary for each run, then the value of each token:
// its logit after the bias and penalties. Only filtered rows store the values and
// the second half of a summary, but for its last word, the spread, which entropy needs.
const (
	summaryBytes = 32
	spreadOffset = 28
	runBytes     = summaryBytes + 4*runTokens
)

// summary is a run's best token and the softmax of its logits.
func (r *row) summary(run tile.Val) (choice, softmax) {
	w := r.summaries.At(run, summaryBytes).Load(0, 4)
	return choice{w[0].AsFloat(), w[1]}, softmax{w[2].AsFloat(), w[3].AsFloat()}
}

// filterSummary is the value of a run's best token, and the softmax of its values at the temperature.
func (r *row) filterSummary(run tile.Val) (tile.Val, softmax) {
	w := tile.Floats(r.summaries.At(run, summaryBytes).Load(16, 4))
	return w[0].Named("best_value"), softmax{w[1].Named("peak"), w[2]}
}

// choice is the best score of a set, never NaN, and the lowest token that has it.
type choice struct{ score, token tile.Val }

func noChoice(b *tile.Builder) choice { return choice{b.Float(minusInfinity), b.Int(noToken)} }

func choiceOf(vars []*tile.Var) choice { return choice{vars[0].Val, vars[1].Val} }

func (c choice) fields() []tile.Val { return []tile.Val{c.score, c.token} }

func (c choice) beats(other choice) tile.Val {
	return c.score.Gt(other.score).Or(c.score.Eq(other.score).And(c.token.Lt(other.token))).Named("beats")
}

// offer makes c the choice in vars if it is allowed and better.
func (c choice) offer(vars []*tile.Var, allowed tile.Val) {
	wins := allowed.And(c.beats(choiceOf(vars)))
	tile.Assign(vars, []tile.Val{wins.Select(c.score, vars[0]), wins.Select(c.token, vars[1])})
}

func (c choice) acrossWarp() choice {
	score := c.score.Highest(tile.WholeWarp).Named("score")
	return choice{score, c.score.Eq(score).Select(c.token, noToken).Reduce(tile.WholeWarp, tile.Val.Min).Named("token")}
}

// softmax is the highest of some numbers, at least lowest, and the sum of their weights.
type softmax struct{ peak, mass tile.Val }

// weight is 2^((x - peak)·rate).
func weight(x, peak tile.Val, rate any) tile.Val { return x.Sub(peak).Mul(rate).Apply(ir.Exp2) }

func softmaxOf(vars []*tile.Var) softmax { return softmax{vars[0].Val, vars[1].Val} }

func (s softmax) fields() []tile.Val { return []tile.Val{s.peak, s.mass} }

// warpSoftmax returns the softmax of all lanes' numbers.
func warpSoftmax(numbers []tile.Val, rate any) softmax {
	peak := tile.Fold(numbers, tile.Val.Max).Max(lowest).Highest(tile.WholeWarp).Named("peak")
	weights := make([]tile.Val, len(numbers))
	for i, x := range numbers {
		weights[i] = weight(x, peak, rate)
	}
	return softmax{peak, tile.Fold(weights, tile.Val.Add).Sum(tile.WholeWarp).Named("mass")}
}

func (s softmax) join(other softmax, rate any) softmax {
	peak := s.peak.Max(other.peak)
	return softmax{peak, s.mass.Fma(weight(s.peak, peak, rate), other.mass.Mul(weight(other.peak, peak, rate)))}
}

func (s softmax) acrossWarp(rate any) softmax {
	peak := s.peak.Highest(tile.WholeWarp).Named("peak")
	return softmax{peak, s.mass.Mul(weight(s.peak, peak, rate)).Sum(tile.WholeWarp).Named("mass")}
}

// logitRate is the rate of the model's own probabilities.
const logitRate = math.Log2E

func (s softmax) logProb(logit tile.Val) tile.Val {
	return logit.Sub(s.peak).Sub(ln(s.mass)).Named("log_prob")
}
