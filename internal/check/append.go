package check

import (
	"math"

	"github.com/kerf/kerf/runtime/kernel"
)

// afterRounding expects x as float32 arithmetic computes it and a 16-bit code stores it.
func afterRounding(code kernel.Code, x []float64) expectation {
	root := math.Sqrt(float64(len(x)))
	if code == kernel.BF16 {
		return expectation{want: x, tolerance: roundoffBF16, slack: roundoffSums*magnitude(x) + root*underflowF32}
	}
	e := expectation{tolerance: roundoffF16, slack: roundoffSums*magnitude(x) + root*underflowF16}
	for _, value := range x {
		e.want = append(e.want, saturateF16(value))
	}
	return e
}

// judgeQuery compares a query that append left for the other kernels.
func (t *trial) judgeQuery(r *row, head int) Result {
	x := t.turned(r, head)
	x = mappedQuery(t.heads[r.layer][head/t.group].Map, x)
	x = multiple(float64(t.shape.ScoreScale)*math.Log2E, t.transforms[keySide].rotated(x))
	return afterRounding(t.formats[keySide].ExactCode(), x).judge(t.entry.Append, r.queries[head], func() string {
		return t.describe("query %d at position %d", head, r.position)
	})
}

// checkAppended compares a row's key and value in the page as the device now
// has it, and takes them into the mirror.
func (t *trial) checkAppended(r *row, kvHead int, mirror *page, now []byte) {
	token := r.position % t.entry.PageTokens
	turned := mappedKey(t.heads[r.layer][kvHead].Map, t.turned(r, t.shape.Heads+kvHead))
	for side, x := range [2][]float64{turned, t.value(r, t.shape.Heads+t.shape.KVHeads+kvHead)} {
		part, y := t.exact.sides[side].parts[0], make([]float32, len(x))
		got := part.get(t.exact.locate(now, token))
		mirror.put(part, token, got)
		part.expand(y, got, nil)
		e := afterRounding(part.Code, t.transforms[side].stored(x))
		t.book.add(e.judge(t.entry.Append, multiple(1, y), func() string {
			return t.describe("%s %d at position %d", sideNames[side], kvHead, r.position)
		}))
	}
}
