package check

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// draw is one row for the sampler.
type draw struct {
	batch.Sampling
	logits  []float64
	seed    uint32
	history batch.History
	// latest is a token of the answer that is only on the device, or -1.
	latest int32
}

// chunk returns the draw, with its latest token in a row of the earlier results.
func (d *draw) chunk(source int) *batch.Chunk {
	c := &batch.Chunk{Tokens: []int32{0}, Sample: true, Sampling: d.Sampling, History: d.history, Seed: d.seed}
	if d.latest >= 0 {
		c.Tokens[0] = batch.Placeholder(source)
	}
	return c
}

func roundF32(x float64) float64 { return float64(float32(x)) }

// comparable32 is the value that a logit is ranked by.
func comparable32(x float64) float64 {
	if math.IsNaN(x) {
		return math.Inf(-1)
	}
	return min(x, math.MaxFloat32)
}

// values applies the bias and the penalties. Each step rounds to float32, which decides the ties.
func (d *draw) values() []float64 {
	values, counts := slices.Clone(d.logits), map[int32]float64{}
	for token, bias := range d.Bias {
		values[token] = roundF32(values[token] + float64(bias))
	}
	for _, seen := range d.history {
		counts[seen.Token] = float64(seen.Count)
	}
	if d.latest >= 0 {
		counts[d.latest]++
	}
	for token, count := range counts {
		x, repetition := values[token], float64(cmp.Or(d.Repetition, 1))
		if x > 0 {
			x /= repetition
		} else {
			x *= repetition
		}
		values[token] = roundF32(roundF32(roundF32(x)-count*float64(d.Frequency)) - min(count, 1)*float64(d.Presence))
	}
	for i, x := range values {
		values[i] = comparable32(x)
	}
	return values
}

// floor returns the least value that the filters keep, if min-p and top-p lean
// towards keeping by a small relative amount.
func (d *draw) floor(values []float64, lean float64) float64 {
	if d.TopK == 0 && d.TopP == 0 && d.MinP == 0 {
		return math.Inf(-1)
	}
	sorted := slices.Sorted(slices.Values(values))
	slices.Reverse(sorted)
	weight := func(x float64) float64 { return math.Exp((x - sorted[0]) / float64(d.Temperature)) }
	kept, total := 1, 1.0
	for ; kept < len(sorted); kept++ {
		x := sorted[kept]
		if x < sorted[kept-1] && (weight(x) < float64(d.MinP)*(1-lean) || d.TopK > 0 && kept >= d.TopK) {
			break
		}
		total += weight(x)
	}
	last := 0
	for mass := 1.0; last < kept-1 && (d.TopP == 0 || d.TopP == 1 || mass < float64(d.TopP)*total*(1+lean)); mass += weight(sorted[last]) {
		last++
	}
	return sorted[last]
}

func (d *draw) noise(token int) float64 {
	return -math.Log(-math.Log(float64(batch.Noise(d.seed, uint32(token)))))
}

// checkToken wants the best token that is kept. With noise, one within rounding of it
// will do, and one within rounding of the cut of min-p or top-p may count or not.
func (d *draw) checkToken(got int) error {
	const rounding = 0x1p-18
	if got < 0 || got >= len(d.logits) {
		return fmt.Errorf("drew %d, which is no token", got)
	}
	values := d.values()
	want := slices.Index(values, slices.Max(values))
	if d.Temperature > 0 && !math.IsInf(values[want], -1) {
		score := func(token int) float64 { return values[token]/float64(d.Temperature) + d.noise(token) }
		floor, best := d.floor(values, -rounding), score(want)
		for token, x := range values {
			if x >= floor && score(token) > best {
				want, best = token, score(token)
			}
		}
		if values[got] >= d.floor(values, rounding) && score(got) >= best-0x1p-20*max(math.Abs(best), 16) {
			return nil
		}
	}
	if got != want {
		return fmt.Errorf("drew token %d, not %d", got, want)
	}
	return nil
}

func (d *draw) checkLikeliest(got []batch.Likely) error {
	var tokens, want []int
	for _, likely := range got {
		tokens = append(tokens, int(likely.Token))
	}
	if d.TopLogProbs > 0 {
		values := (&draw{logits: d.logits, latest: -1}).values()
		want = ranking(values)[:min(d.TopLogProbs, len(values))]
		want = slices.DeleteFunc(want, func(token int) bool { return math.IsInf(values[token], -1) })
	}
	if !slices.Equal(tokens, want) {
		return fmt.Errorf("lists %v as the likeliest, not %v", tokens, want)
	}
	return nil
}

// logProbError returns the worst error of the log-probabilities. Broken logits have none.
func (d *draw) logProbError(got *batch.Sampled) (worst float64) {
	top, mass := slices.Max(d.logits), 0.0
	for _, logit := range d.logits {
		mass += math.Exp(logit - top)
	}
	for _, likely := range append([]batch.Likely{{Token: got.Token, LogProb: got.LogProb}}, got.Top.List()...) {
		if want := d.logits[likely.Token] - top - math.Log(mass); finite(want) {
			worst = max(worst, math.Abs(float64(likely.LogProb)-want)/max(1, -want))
		}
	}
	return worst
}

// entropyError is zero for broken logits, which have no entropy.
func (d *draw) entropyError(got float32, wanted bool) float64 {
	top, mass, want := slices.Max(d.logits), 0.0, 0.0
	for _, logit := range d.logits {
		mass += math.Exp(logit - top)
	}
	for _, logit := range d.logits {
		if p := math.Exp(logit-top) / mass; wanted && p > 0 {
			want -= p * math.Log(p)
		}
	}
	if !finite(mass) {
		return 0
	}
	return math.Abs(float64(got)-want) / max(1, want)
}
