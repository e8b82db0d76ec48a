package cpu

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/vec"
)

// leftOut returns the numbers of the pages that the current token does not read, given the queries of a head's group.
func (r *reference) leftOut(queries []vector, layer, h int) []int {
	head, g := &r.plan.Heads[layer][h], r.plan.Geometry
	if r.picks == 0 || !head.Selects {
		return nil
	}
	var old []int
	bounds := map[int]float64{}
	for page := g.SinkPages; r.position/g.PageTokens-page > g.RecentPages+sum(g.TierPages[:max(g.Tiers-1, 0)]); page++ {
		lows, highs := r.ranges(sideID{layer, h, true}, page)
		for _, query := range queries {
			if head.Map != nil {
				query = timesSquare(query, head.Map.Queries)
			}
			bounds[page] += sum(mapped(query, func(d int, q float64) float64 { return max(q*lows[d], q*highs[d]) }))
		}
		old = append(old, page)
	}
	slices.SortStableFunc(old, func(x, y int) int { return cmp.Compare(bounds[y], bounds[x]) })
	return old[r.picks:]
}

// ranges is each channel's in a page as it entered the coldest pool, without the rotation, widened to whole steps.
func (r *reference) ranges(id sideID, page int) (lows, highs vector) {
	g, format := r.plan.Geometry, r.plan.Heads[id.layer][id.head].Coldest().Keys
	for token, key := range r.past[id][max(g.Tiers-1, 0)][page*g.PageTokens:][:g.PageTokens] {
		if key = roundedAll(format.ExactCode(), key); format.Rotated() {
			key = timesS(format, timesM(key))
		}
		if token == 0 {
			lows, highs = key, key
		}
		lows, highs = mapped(key, func(d int, v float64) float64 { return min(v, lows[d]) }), mapped(key, func(d int, v float64) float64 { return max(v, highs[d]) })
	}
	step := max(slices.Max(highs), -slices.Min(lows)) / 127
	return mapped(lows, func(_ int, v float64) float64 { return step * max(math.Floor(v/step), -127) }),
		mapped(highs, func(_ int, v float64) float64 { return step * min(math.Ceil(v/step), 127) })
}

func (s setup) selecting(tokens int) setup {
	g := s.plan.Geometry
	s.plan.Sparsity = pages.Sparsity{SinkPages: g.SinkPages, RecentPages: g.RecentPages, Select: pages.Selection{Tokens: tokens}}
	for layer, heads := range s.plan.Heads {
		for h := range heads {
			heads[h].Selects = s.shape.Block(layer).Window == 0
		}
	}
	return s
}

func TestSelectionMatchesReference(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := randomSetup(seeded(seed))
			g := s.plan.Geometry
			agreeWithReference(t, s.selecting(coldLength(g)+g.PageTokens), vec.Native(), coldLength(g)+6*g.PageTokens)
		})
	}
	t.Run("over several spans", func(t *testing.T) {
		s := newSetup(newShape(2, 16, 16, 4, 2, 10, 30), seeded(1), pairOf("f16", "f16"))
		agreeWithReference(t, s.selecting(spanTokens+40), vec.Native(), 3*spanTokens)
	})
}

func TestSelectionDoesNotDependOnThreads(t *testing.T) {
	const length = 3 * spanTokens
	s := newSetup(newShape(2, 16, 16, 2, 1, 16, 30), seeded(2), pairOf("f16", "f16")).selecting(spanTokens + 40)
	var all [][]float32
	for _, threads := range []int{1, 3} {
		r := s.start(t, vec.Native(), threads, batch.Limits{Rows: length, Sequences: 1, Context: length}, seeded(uint64(threads)))
		seq := &sequence{tokens: randomTokens(seeded(3), length, s.shape.Vocab)}
		r.step(r.next(seq, length-1))
		step := &batch.Step{Chunks: []batch.Chunk{r.next(seq, 1)}}
		if allocations := testing.AllocsPerRun(2, func() { _, _ = r.Step(step) }); allocations != 0 || step.Chunks[0].Picks == 0 {
			t.Errorf("a step that picks %d pages allocates %v times", step.Chunks[0].Picks, allocations)
		}
		all = append(all, r.logitsOf(0, 1)[0])
	}
	if !slices.Equal(all[0], all[1]) {
		t.Error("three threads give other logits than one")
	}
}
