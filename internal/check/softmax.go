package check

import (
	"math"
	"sync"

	"github.com/kerf/kerf/runtime/kernel"
)

// roundoffScore bounds a score's error, relative to |q|·|k|. Tensor cores
// truncate their float32 sums, once for every 16 channels.
const roundoffScore = 0x1p-21

// visible returns the tokens that a row attends to, each in the form that it sees.
func (t *trial) visible(r *row, kvHead int) []*storedToken {
	tokens := make([]*storedToken, r.position+1)
	first, end := t.geometry.ColdRange(r.position)
	for start := 0; start < len(tokens); start += t.entry.PageTokens {
		number, pool := start/t.entry.PageTokens, exactPool
		if first <= number && number < end {
			pool = coldPool
		}
		p := t.page(pool, r.layer, r.sequence.tables[pool][number], kvHead)
		for i := range min(t.entry.PageTokens, len(tokens)-start) {
			tokens[start+i] = p.token(i)
		}
	}
	return tokens
}

// attention is softmax attention of a stored query over stored tokens. Scores
// are in units of log 2.
//
// The tolerance is the rounding of the output to bf16, plus that of the weights
// to the 16-bit type that multiplies the values. The values here are independent,
// so the weights' errors add up no faster than the output does. The slack is
// what is not relative to the output: weights too small for their type, and the
// rounding of large scores.
func (t *trial) attention(query []float64, tokens []*storedToken) expectation {
	scores, top := make([]float64, len(tokens)), 0
	for i, token := range tokens {
		if scores[i] = inner(query, token.vectors[keySide]); scores[i] > scores[top] {
			top = i
		}
	}
	weights, y, total := make([]float64, len(tokens)), make([]float64, len(query)), 0.0
	for i, token := range tokens {
		weight := math.Exp2(scores[i] - scores[top])
		weights[i], total = weight, total+weight
		for c, value := range token.vectors[valueSide][:len(y)] {
			y[c] += weight * float64(value)
		}
	}
	y = multiple(1/total, y)

	roundoffWeights, slack := roundoffF16, 0.0
	scoreError, outputLength := roundoffScore*magnitude(query), magnitude(y)
	for i, token := range tokens {
		length := token.lengths[valueSide]
		if token.valueCode == kernel.F16 {
			slack += min(weights[i], underflowF16) * length
		} else {
			roundoffWeights, slack = roundoffBF16, slack+underflowF32*(length+1)
		}
		if i != top {
			doubt := scoreError * (token.lengths[keySide] + tokens[top].lengths[keySide])
			highest := math.Exp2(min(scores[i]-scores[top]+doubt, 1))
			slack += max(highest-weights[i], 0) * (length + outputLength)
		}
	}
	values := t.transforms[valueSide]
	return expectation{
		want:      values.restored(y),
		tolerance: roundoffBF16 + roundoffWeights + roundoffSums,
		slack:     slack / total * values.stretch(),
	}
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
		for _, result := range book {
			t.book.add(result)
		}
	}
}

// checkOutput compares a row's query group. An error could be that of the kernel
// that attended or of merge, so it counts against both.
func (t *trial) checkOutput(book ledger, r *row, kvHead int) {
	attender := t.entry.Prefill
	if r.decodes {
		attender = t.entry.Decode
	}
	tokens := t.visible(r, kvHead)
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
