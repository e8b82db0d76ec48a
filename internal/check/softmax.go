package check

import (
	"math"
	"slices"
	"sync"

	"github.com/kerf/kerf/runtime/kernel"
)

// roundoffScore bounds a score's error, relative to |q|·|k|. Tensor cores
// truncate their float32 sums, once for every 16 channels.
const roundoffScore = 0x1p-21

// roundoffTanh bounds the absolute error of 1 - 2/(2^x + 1) from the hardware's
// approximations: 2^-22 for the power, 2^-23 for the reciprocal, and a few roundings.
const roundoffTanh = 0x1p-20

// poolAt returns the pool from which the token at position reads the page of that number.
func (t *trial) poolAt(number, position int) int {
	for tier := range t.tiers {
		if first, end := t.geometry.TierRange(tier, position); first <= number && number < end {
			return tier + 1
		}
	}
	return exactPool
}

// visible returns the tokens that a row attends to, each in the form that it sees.
func (t *trial) visible(r *row, kvHead, reader int) []*storedToken {
	first := 0
	if t.windows != nil && t.windows[r.layer] > 0 {
		first = max(r.position+1-t.windows[r.layer], 0)
	}
	tokens := make([]*storedToken, 0, r.position+1-first)
	var p *page
	for position := first; position <= r.position; position++ {
		number, index := position/t.entry.PageTokens, position%t.entry.PageTokens
		if p == nil || index == 0 {
			pool := t.poolAt(number, r.position)
			p = t.page(pool, r.layer, r.sequence.tables[pool][number], kvHead)
		}
		if !t.leavesOut(r, kvHead, number) {
			tokens = append(tokens, p.token(index, reader))
		}
	}
	return tokens
}

// scores returns the tokens' scores in units of log 2, and how far a kernel's may be from each.
func (t *trial) scores(query []float64, tokens []*storedToken) (scores, doubts []float64) {
	scores, doubts = make([]float64, len(tokens)), make([]float64, len(tokens))
	s, limit := scorer{query: query, length: magnitude(query)}, float64(t.shape.SoftCap)*math.Log2E
	for i, token := range tokens {
		if scores[i], doubts[i] = s.score(token); limit != 0 {
			scores[i], doubts[i] = limit*math.Tanh(scores[i]/limit), doubts[i]+limit*roundoffTanh
		}
	}
	return scores, doubts
}

// attention is softmax attention of a stored query over stored tokens.
//
// The tolerance is the rounding of the output to bf16, plus that of the weights
// to the 16-bit type that multiplies the values. The values here are independent,
// so the weights' errors add up no faster than the output does. The slack is
// what is not relative to the output: weights too small for their type, the doubts
// of the scores, and offsets, which a weight's error does not reach though it
// reaches the levels that they cancel.
func (t *trial) attention(query []float64, tokens []*storedToken) expectation {
	scores, doubts := t.scores(query, tokens)
	top := max(slices.Index(scores, slices.Max(scores)), 0)
	weights, y, total := make([]float64, len(tokens)), make([]float64, len(query)), 0.0
	for i, token := range tokens {
		weight := math.Exp2(scores[i] - scores[top])
		weights[i], total = weight, total+weight
		for c, value := range token.value[:len(y)] {
			y[c] += weight * float64(value)
		}
	}
	y = multiple(1/total, y)

	roundoffWeights, slack := weightErrors(tokens, weights)
	slack = slack/total + scoreErrors(tokens, scores, doubts, top, magnitude(y))
	values := t.transforms[valueSide]
	return expectation{
		want:      values.restored(y),
		tolerance: roundoffBF16 + roundoffWeights + roundoffSums,
		slack:     slack * values.stretch(),
	}
}

// weightErrors returns what rounding the weights does to their sum of values: a relative error and an absolute one.
func weightErrors(tokens []*storedToken, weights []float64) (roundoff, slack float64) {
	roundoff = roundoffF16
	offsets, longestLevels := 0.0, maxE4M3*math.Sqrt(float64(len(tokens[0].value)))
	for i, token := range tokens {
		if length := token.lengths[valueSide]; token.weightCode == kernel.F16 {
			slack += min(weights[i], underflowF16) * length
		} else {
			roundoff, slack = roundoffBF16, slack+underflowF32*(length+longestLevels)
		}
		offsets += weights[i] * weights[i] * token.valueOffsets * token.valueOffsets
	}
	return roundoff, slack + roundoffBF16*math.Sqrt(offsets)
}

// scoreErrors bounds how far the scores' doubts move the output. With the top token's
// weight held at one, each other token moves it by the change in its own weight, over
// the least that all may weigh, times its distance from the output.
func scoreErrors(tokens []*storedToken, scores, doubts []float64, top int, outputLength float64) (slack float64) {
	least, changes := 1.0, make([]float64, len(tokens))
	for i := range tokens {
		if gap, doubt := scores[i]-scores[top], doubts[i]+doubts[top]; i != top {
			least += math.Exp2(gap - doubt)
			changes[i] = math.Exp2(gap+doubt) - math.Exp2(gap)
		}
	}
	for i, token := range tokens {
		slack += min(changes[i]/least, 1) * (token.lengths[valueSide] + outputLength)
	}
	return slack
}

// checkOutputs gives each KV head a goroutine, since a real GPU waits for the
// reference. They share no page, and all their pages are in the mirror by now.
func (t *trial) checkOutputs(rows []row) {
	books := make([]ledger, t.kvHeads)
	var group sync.WaitGroup
	for kvHead := range books {
		books[kvHead] = ledger{}
		group.Go(func() {
			for i := range rows {
				t.checkOutput(books[kvHead], &rows[i], kvHead)
			}
		})
	}
	group.Wait()
	for _, book := range books {
		t.book.merge(book)
	}
}

// checkOutput compares a row's query group. An error could be that of the kernel
// that attended or of merge, so it counts against both.
func (t *trial) checkOutput(book ledger, r *row, kvHead int) {
	attender, reader := t.prefill, byPrefill
	if r.decodes {
		attender, reader = t.entry.Decode, byDecode
	}
	tokens := t.visible(r, kvHead, reader)
	for head := kvHead * t.group; head < (kvHead+1)*t.group; head++ {
		book.add(t.judgeQuery(r, head))
		result := t.attention(r.queries[head], tokens).judge(attender, r.outputs[head], func() string {
			return t.describe("output %d at position %d", head, r.position)
		})
		book.add(result)
		result.Kernel = t.entry.Merge
		book.add(result)
	}
}
