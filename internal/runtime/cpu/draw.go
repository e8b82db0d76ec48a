package cpu

import (
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/vec"
)

var minusInfinity = float32(math.Inf(-1))

// spoilt is the draw from logits that are not finite. As on a GPU, its token is one that exists.
var spoilt = batch.Sampled{LogProb: float32(math.NaN())}

// drawer draws tokens on one thread. A token's value is its logit after the bias
// and penalties, and each filter keeps the values from some floor up.
type drawer struct {
	ops vec.Ops
	// These have room for the vocabulary, in whole blocks.
	values, spare []float32
	// measuresEntropy is set for a model whose ranks may follow it.
	measuresEntropy bool
}

func newDrawer(ops vec.Ops, vocab int) drawer {
	return drawer{ops: ops, values: make([]float32, vec.Pad(vocab)), spare: make([]float32, vec.Pad(vocab))}
}

// draw overwrites the logits and their padding. Unless all are finite, it returns spoilt.
func (d *drawer) draw(padded []float32, vocab int, chunk *batch.Chunk) batch.Sampled {
	logits := padded[:vocab]
	token := likeliest(logits)
	if token == noToken {
		return spoilt
	}
	values := logits
	if chunk.Edits() {
		values = d.edit(logits, chunk)
		token = slices.Index(values, slices.Max(values))
	}
	switch {
	case chunk.Filters(vocab):
		token = d.drawFiltered(values, token, chunk)
	case chunk.Temperature > 0:
		token = drawToken(values, token, minusInfinity, chunk)
	}
	return d.score(padded, vocab, int32(token), chunk.TopLogProbs)
}

// score gives the log-probabilities of a token and of the likeliest. It overwrites the logits.
func (d *drawer) score(padded []float32, vocab int, token int32, tops int) batch.Sampled {
	result := batch.Sampled{Token: token, LogProb: padded[token], Top: highest(padded[:vocab], tops)}
	if d.measuresEntropy {
		copy(d.spare, padded[:vocab])
	}
	peak, sum := d.exponentiate(padded, vocab)
	if d.measuresEntropy {
		result.Entropy = entropy(d.spare[:vocab], padded, peak)
	}
	logSum := float32(math.Log(float64(sum)))
	result.LogProb = result.LogProb - peak - logSum
	for i, top := range result.Top.List() {
		result.Top.Tokens[i].LogProb = top.LogProb - peak - logSum
	}
	return result
}

// entropy is in nats. Each weight is exp(logit - peak).
func entropy(logits, weights []float32, peak float32) float32 {
	var sum, gaps float64
	for i, logit := range logits {
		sum += float64(weights[i])
		gaps += float64(weights[i]) * (float64(peak) - float64(logit))
	}
	return float32(math.Log(sum) + gaps/sum)
}

// Scorer measures given tokens as a draw would, on any device's logits.
type Scorer struct{ drawer }

// NewScorer returns a scorer for one goroutine.
func NewScorer(vocab int) *Scorer {
	return &Scorer{drawer{ops: vec.Native(), values: make([]float32, vec.Pad(vocab))}}
}

// Score returns a token's log-probability, and so many of the likeliest tokens.
func (s *Scorer) Score(logits []float32, token int32, tops int) batch.Sampled {
	if likeliest(logits) == noToken {
		return spoilt
	}
	return s.score(s.values, copy(s.values, logits), token, tops)
}

func (d *drawer) exponentiate(padded []float32, vocab int) (peak, sum float32) {
	for i := vocab; i < len(padded); i++ {
		padded[i] = minusInfinity
	}
	return d.ops.Exponentiate(padded)
}

// edit returns the values, rounded as the GPU rounds them.
func (d *drawer) edit(logits []float32, chunk *batch.Chunk) []float32 {
	values, repetition := d.values[:len(logits)], chunk.RepetitionFactor()
	copy(values, logits)
	for token, bias := range chunk.Bias {
		values[token] += bias
	}
	for _, seen := range chunk.History {
		x := values[seen.Token]
		if x > 0 {
			x /= repetition
		} else {
			x *= repetition
		}
		if seen.Count > 0 {
			x = float32(float64(x)-float64(seen.Count)*float64(chunk.Frequency)) - chunk.Presence
		}
		values[seen.Token] = min(max(x, -math.MaxFloat32), math.MaxFloat32)
	}
	return values
}

// drawFiltered applies top-p without finding its floor. The best token from a lower floor
// up is the draw if top-p keeps it; if not, the draw is among the tokens likelier than it.
func (d *drawer) drawFiltered(values []float32, likeliest int, chunk *batch.Chunk) int {
	floor := values[likeliest] + chunk.KeptGap()
	if k := chunk.KeptCount(len(values)); k > 0 {
		floor = raiseToKth(values, k, floor, d.spare[:0])
	}
	token := drawToken(values, likeliest, floor, chunk)
	if chunk.KeptShare() == 1 || token == likeliest {
		return token
	}
	weights := d.spare
	for i, x := range values {
		weights[i] = (x - values[likeliest]) / chunk.Temperature
	}
	d.exponentiate(weights, len(values))
	enough := float64(chunk.KeptShare()) * massFrom(values, weights, floor)
	for {
		floor = math.Nextafter32(values[token], float32(math.Inf(1)))
		if massFrom(values, weights, floor) < enough {
			return token
		}
		token = drawToken(values, likeliest, floor, chunk)
	}
}

func massFrom(values, weights []float32, floor float32) (mass float64) {
	for i, x := range values {
		if x >= floor {
			mass += float64(weights[i])
		}
	}
	return mass
}

// raiseToKth raises a floor to the kth highest value. It sorts only the values
// that are among the k highest when it meets them.
func raiseToKth(values []float32, k int, floor float32, held []float32) float32 {
	trim := func() {
		slices.Sort(held)
		held = append(held[:0], held[len(held)-k:]...)
		floor = held[0]
	}
	for _, x := range values {
		if x <= floor {
			continue
		}
		if held = append(held, x); len(held) == 2*k {
			trim()
		}
	}
	if len(held) >= k {
		trim()
	}
	return floor
}

// highest returns the tokens with the highest logits, and those logits.
func highest(logits []float32, count int) (top batch.TopTokens) {
	if count == 0 {
		return top
	}
	for token, logit := range logits {
		if top.Count == count && logit <= top.Tokens[count-1].LogProb {
			continue
		}
		top.Count = min(top.Count+1, count)
		place := top.Count - 1
		for ; place > 0 && logit > top.Tokens[place-1].LogProb; place-- {
			top.Tokens[place] = top.Tokens[place-1]
		}
		top.Tokens[place] = batch.Likely{Token: int32(token), LogProb: logit}
	}
	return top
}

// drawToken returns the token, from a floor up, with the highest value/temperature - ln(-ln(noise)).
func drawToken(values []float32, likeliest int, floor float32, chunk *batch.Chunk) int {
	gumbel := func(noise float32) float64 { return -math.Log(-math.Log(float64(noise))) }
	peak, inverse, seed := float64(values[likeliest]), 1/float64(chunk.Temperature), chunk.Seed
	best, bestScore := likeliest, gumbel(batch.Noise(seed, uint32(likeliest)))
	for i, x := range values {
		if x < floor {
			continue
		}
		score, noise := (float64(x)-peak)*inverse, batch.Noise(seed, uint32(i))
		// -ln(-ln u) < -ln(1-u), and the exponent of 1-u bounds that, so few
		// tokens need the logarithms.
		if halvings := 127 - int(math.Float32bits(1-noise)>>23); score+float64(halvings)*math.Ln2 < bestScore {
			continue
		}
		if score += gumbel(noise); score > bestScore || (score == bestScore && i < best) {
			best, bestScore = i, score
		}
	}
	return best
}
