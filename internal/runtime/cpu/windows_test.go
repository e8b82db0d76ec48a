package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/vec"
)

// The sliding pools have room for one window and a few pages more, and each page is poisoned as it
// is released. What is wanted comes from pools that hold every page in every layer.
func TestWindowedLayersFreeTheirPagesAndGiveTheSameBits(t *testing.T) {
	eachRandomSetup(t, 20, func(t *testing.T, s setup, ops vec.Ops, random *rand.Rand) {
		t.Helper()
		window := 1 + random.IntN(100)
		s.shape.Windows = oneOf(random, []int{window, 0}, []int{0, window}, []int{window, 1 + random.IntN(window)})
		tokens := randomTokens(random, max(coldLength(s.plan.Geometry), window+3*s.plan.Geometry.PageTokens), s.shape.Vocab)
		want := decodeAlone(t, s, ops, tokens)

		s.plan = s.plan.WithWindows(s.shape.Attention())
		g := s.plan.Geometry
		b, err := open(s.config(batch.Limits{Rows: 50, Sequences: 1, Context: len(tokens)}), 1+random.IntN(2), ops)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = b.Close() }()
		counts, spare := g.Needs(1<<20), random.IntN(3)
		for _, pool := range g.Pools() {
			*counts.Of(pool) = min(*counts.Of(pool)+spare, g.PagesOf(len(tokens)))
		}
		if err := b.Reserve(counts); err != nil {
			t.Fatal(err)
		}
		allocator, r := pages.NewAllocator(g, counts), &rig{Backend: b, tb: t}
		for _, pool := range g.Pools() {
			allocator.Pool(pool).SetKeeper(poisoner{&b.cache.pools[arenaOf(pool)]})
		}
		var table pages.Table
		for start := 0; start < len(tokens); start = table.Tokens() {
			count := min(oneOf(random, 1, 1, 1+random.IntN(50)), len(tokens)-start, allocator.Room(&table))
			if err := allocator.Grow(&table, max(1, count)); err != nil {
				t.Fatalf("%+v after %d tokens: %v", g, start, err)
			}
			chunk := batch.Chunk{Tokens: tokens[start:][:count], Start: start, Exact: table.Exact, Cold: table.Cold}
			_, err := b.Step(&batch.Step{Chunks: []batch.Chunk{chunk}})
			wantError(t, err, "no place in the windowed layers'")
			chunk.Sliding = table.Sliding
			r.step(chunk)
			for row, logits := range r.logitsOf(0, count) {
				if !slices.Equal(logits, want[start+row].logits) {
					t.Fatalf("%+v: the logits differ at position %d", g, start+row)
				}
			}
			if step := (&batch.Step{Chunks: []batch.Chunk{chunk}}); table.Tokens() == len(tokens) {
				if allocations := testing.AllocsPerRun(3, func() { _, err = b.Step(step) }); allocations != 0 || err != nil {
					t.Errorf("a step allocates %v times: %v", allocations, err)
				}
			}
			allocator.Trim(&table)
		}
	})
}

// poisoner is a keeper that keeps nothing.
type poisoner struct{ arena *arena }

func (p poisoner) Keep(page int32) bool {
	poison(p.arena.page(page))
	return false
}

func (poisoner) Knows(int32) bool { return false }

func (poisoner) Evictable() int { return 0 }

func (poisoner) Evict() {}
