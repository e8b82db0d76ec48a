package check

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// roundoffBound is the error of a page's score, relative to the lengths of the weights and of the
// summary. The kernel adds bytes with a bias of 2^15, which leaves 9 bits below one step of 127.
const roundoffBound = 0x1p-12

// summary is the maxima of a page's keys and then their minima, in steps of scale.
type summary struct {
	levels []float64
	scale  float64
}

func selectScenarios(p int) []scenario {
	return []scenario{{
		name: "selected pages", layers: 2, kvHeads: 2, sink: 1, recent: 1, padding: 1, picks: 3,
		history: []int{10*p - 1, 4*p + 2, 3}, steps: [][]int{singles(3), {1, 3, 0}},
	}, {
		name: "pages that were just summarised are selected", group: 5, picks: 1, content: content{sizes: [3][]float64{nil, {0, 1e-4, 1, 100}}},
		steps: [][]int{{3*p - 1}, {1}, {1}},
	}, {
		name: "pages selected at random, from a second tier", group: 1, sink: 1, tiers: 2, tierPages: [2]int{1}, picks: 2, rule: pages.Random,
		history: []int{7*p - 1}, steps: [][]int{{1}, {1}},
	}}
}

// old returns the pages that the token at a position may leave out.
func (t *trial) old(position int) (first, end int) {
	age := t.recent + 1
	for _, tierPages := range t.tierPages[:max(t.tiers-1, 0)] {
		age += tierPages
	}
	return t.sink, max(t.sink, position/t.entry.PageTokens+1-age)
}

// choose has a decode chunk pick pages, if it has more than the scenario's.
func (t *trial) choose(c *batch.Chunk) {
	if first, end := t.old(c.Start); t.picks > 0 && len(c.Tokens) == 1 && end-first > t.picks {
		c.Picks, c.Rule = t.picks, t.rule
	}
}

// drawSummary gives a page of the history one that has nothing to do with its keys.
func (t *trial) drawSummary(layer int, index int32, kvHead int) error {
	data := make([]byte, kernel.SummaryBytes(t.entry.HeadDim))
	for i := range 2 * t.entry.HeadDim {
		data[i] = byte(1 + t.rng.IntN(255))
	}
	binary.LittleEndian.PutUint32(data[2*t.entry.HeadDim:], math.Float32bits(0.01+t.rng.Float32()/100))
	return t.dev.Write(t.cache.SummaryAddress(layer, index, kvHead), data)
}

func (t *trial) readSummary(r *row, number, kvHead int) (s summary, err error) {
	data := make([]byte, kernel.SummaryBytes(t.entry.HeadDim))
	err = t.dev.Read(data, t.cache.SummaryAddress(r.layer, r.sequence.tables[t.tiers][number], kvHead))
	lanes := t.entry.Sparse.SummaryLanes
	turn := 4
	for t.entry.HeadDim/quadChannels/lanes%turn != 0 {
		turn /= 2
	}
	for channel := range 2 * t.entry.HeadDim {
		lane, own := channel/quadChannels%lanes, channel/quadChannels/lanes
		word := (own/turn*lanes+lane)*turn + own%turn
		s.levels = append(s.levels, float64(data[quadChannels*word+channel%quadChannels])-kernel.SummaryZero)
	}
	s.scale = float64(math.Float32frombits(binary.LittleEndian.Uint32(data[2*t.entry.HeadDim:])))
	return s, err
}

// checkSummary requires each end of each range to lie outside the keys, by one step at most.
func (t *trial) checkSummary(r *row, number, kvHead int, exact []byte) error {
	const doubt = 1e-3 // of a step, for the float32 sums that undo the rotation
	s, err := t.readSummary(r, number, kvHead)
	dim, largest := t.entry.HeadDim, 0.0
	ends := slices.Repeat([]float64{math.Inf(-1)}, 2*dim)
	for _, stored := range t.exact.sides[keySide].reader(exact).vectors() {
		for c, x := range t.transforms[keySide].restored(multiple(1, stored)) {
			ends[c], ends[dim+c], largest = max(ends[c], x), max(ends[dim+c], -x), max(largest, x, -x)
		}
	}
	step, worst := largest/kernel.SummaryPeak, 0.0
	for i, end := range ends {
		excess := float64(1-2*(i/dim))*s.levels[i]*s.scale - end
		if !(excess >= -doubt*step && excess <= (1+doubt)*step) {
			t.book.fail(t.entry.Sparse.Summarise, t.describe("byte %d of page %d's summary is %.3g past the keys, in steps of %.3g", i, number, excess, step))
			return err
		}
		worst = max(worst, excess/max(largest, math.SmallestNonzeroFloat64))
	}
	t.book.add(Result{Kernel: t.entry.Sparse.Summarise, Error: worst, OK: true})
	return err
}

// checkChoices compares the scores of a layer's rows, and notes the pages that each should read.
func (t *trial) checkChoices(rows []row) error {
	defer func() { t.shortlists = nil }()
	for i := range rows {
		r := &rows[i]
		if r.chunk.Picks == 0 {
			continue
		}
		for kvHead, lists := range t.shortlists {
			want, err := t.pageScores(r, kvHead)
			if err != nil {
				return err
			}
			list := lists[r.chunkIndex]
			t.book.add(want.judge(t.scorer(t.entry.Sparse.Bound), list.scores, func() string {
				return t.describe("the page scores of KV head %d at position %d", kvHead, r.position)
			}))
			r.picked = append(r.picked, list.kept)
		}
	}
	return nil
}

// scorer names the kernel that makes the scenario's scores, given the one for the method's own rule.
func (t *trial) scorer(own string) string {
	if t.rule == pages.Scored {
		return own
	}
	return t.entry.Sparse.Shortlist
}

func (t *trial) baselineScores(position, layer, kvHead, count int) expectation {
	scores := make([]float64, count)
	for i := range scores {
		if scores[i] = float64(i); t.rule == pages.Random {
			scores[i] = float64(batch.Lot(position, layer, kvHead, i))
		}
	}
	return expectation{want: scores, tolerance: math.SmallestNonzeroFloat32}
}

// pageScores adds up, over the group, the most that a query could score in each old page's ranges.
func (t *trial) pageScores(r *row, kvHead int) (e expectation, err error) {
	first, end := t.old(r.position)
	if t.rule != pages.Scored {
		return t.baselineScores(r.position, r.layer, kvHead, end-first), nil
	}
	e = expectation{want: make([]float64, end-first), tolerance: roundoffBound}
	for i := range e.want {
		s, err := t.readSummary(r, first+i, kvHead)
		if err != nil {
			return e, err
		}
		for _, stored := range r.queries[kvHead*t.group:][:t.group] {
			query := t.transforms[keySide].restored(stored)
			for c, x := range query {
				e.want[i] += s.scale * (max(x, 0)*s.levels[c] + min(x, 0)*s.levels[len(query)+c])
			}
			e.slack += roundoffBound * magnitude(query) * s.scale * kernel.SummaryPeak / math.Sqrt(float64(len(e.want)))
		}
	}
	return e, nil
}

// leavesOut reports whether a row does without one of its pages, in one KV head.
func (t *trial) leavesOut(r *row, kvHead, number int) bool {
	first, end := t.old(r.position)
	return r.picked != nil && first <= number && number < end && !slices.Contains(r.picked[kvHead], number-first)
}
