package batch

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/pages"
)

type outcome struct {
	Tokens []int32
	Ranks  []int
	Finish Reason
}

// alone is what a request yields with no batcher and no pages. ladderAt gives the ladder for the token at a position.
func alone(r Request, limit int, ranks Ranks, ladderAt func(position int) *Ladder, cache memory) outcome {
	var hash, view uint32
	cache.prompt = len(r.Prompt)
	if r.Rank == 0 {
		r.Rank = ranks.Default
	}
	rank := int32(r.Rank)
	if r.Rank == AutoRank {
		rank = int32(ranks.Prompt)
	}
	for _, token := range r.Prompt {
		hash, view = cache.feed(input(token, rank, r.Adapter))
	}
	s := sequence{Request: r, tokens: slices.Clone(r.Prompt)}
	var out outcome
	for out.Finish == "" {
		var seen []int32
		if r.Repetition == 2 {
			seen = r.Prompt
		}
		penalty := uint32(0)
		if r.Penalises() {
			penalty = tally(seen, out.Tokens)
		}
		token := draw(hash+view+penalty, r.Temperature, s.drawSeed())
		if out.Ranks = append(out.Ranks, int(rank)); r.Rank == AutoRank {
			rank = ladderAt(len(s.tokens)).Pick(entropy(hash))
		}
		hash, view = cache.feed(input(token, rank, r.Adapter))
		s.tokens, out.Tokens = append(s.tokens, token), append(out.Tokens, token)
		switch {
		case slices.Contains(r.Stop, token):
			out.Finish = Stopped
		case len(out.Tokens) == r.MaxTokens, len(s.tokens) == limit:
			out.Finish = Length
		}
	}
	return out
}

// A device's rounding may depend on the batch, so the steps themselves must be the same.
func TestPlanningAheadGivesTheSameStepsUntilAStopToken(t *testing.T) {
	steps := func(seed uint64, depth int) (all []string) {
		x := newTrial(t, seed, seed%4 < 2)
		for id := range 12 {
			x.add(id)
		}
		for _, s := range x.batcher.byID {
			s.Stop = nil
		}
		for len(x.batcher.byID) > 0 {
			for x.batcher.Planned() < depth {
				step := x.next()
				if step == nil {
					break
				}
				for _, c := range step.Chunks {
					all = append(all, fmt.Sprint(c.Start, len(c.Tokens), c.Exact, c.Cold, c.Sliding, c.Sample, c.Seed, c.Adapter, step.Spills, step.Restores))
				}
				all, x.results = append(all, fmt.Sprint(x.batcher.Held())), append(x.results, x.device.step(step))
			}
			x.commit(x.results[0])
			x.results = x.results[1:]
		}
		return append(all, fmt.Sprint(x.got))
	}
	for seed := range uint64(100) {
		if !slices.Equal(steps(seed, 1), steps(seed, MaxPlanned)) {
			t.Fatalf("seed %d: the steps differ", seed)
		}
	}
}

func TestTheTokenAfterAStopTokenIsDropped(t *testing.T) {
	b := New(Limits{Rows: 8, Sequences: 2, Context: 100}, pages.DefaultGeometry(16, false), pages.Counts{Exact: 2}, Options{})
	if err := b.Add(0, Request{Prompt: []int32{1}, Stop: []int32{7}}); err != nil {
		t.Fatal(err)
	}
	mustAdd(t, b, 1, 2, 5)
	b.Next()
	if second := b.Next().Chunks; second[0].Tokens[0] != -1 || second[1].Tokens[0] != -2 || b.Next() != nil {
		t.Fatalf("the second step has %+v, and must be the last", second)
	}
	if events, _ := b.Commit([]Sampled{{Token: 7}, {Token: 3}}); len(events) != 2 || events[0].Finish != Stopped {
		t.Fatalf("the first step gave %+v", events)
	}
	mustAdd(t, b, 0, 1, 5) // takes the id, and the page
	if useful, held := b.Oldest(); len(useful.Chunks) != 1 || held.Exact != 2 {
		t.Errorf("%d chunks count, with %+v held", len(useful.Chunks), held)
	}
	if events, _ := b.Commit([]Sampled{{Token: 7}, {Token: 4}}); len(events) != 1 || events[0].ID != 1 || events[0].Token != 4 {
		t.Fatalf("the second step gave %+v", events)
	}
	b.Next()
	b.Clear()
	if _, err := b.Commit(nil); err == nil || b.Next() != nil || b.Held() != (pages.Counts{}) {
		t.Errorf("after Clear, Commit gave %v and %+v are held", err, b.Held())
	}
}

func mustAdd(t *testing.T, b *Batcher, id, prompt, maxTokens int) {
	t.Helper()
	if err := b.Add(id, Request{Prompt: make([]int32, prompt), MaxTokens: maxTokens}); err != nil {
		t.Fatal(err)
	}
}

// advance runs one step and returns the start and length of each chunk.
func advance(t *testing.T, b *Batcher) (chunks [][2]int) {
	t.Helper()
	for _, c := range b.Next().Chunks {
		chunks = append(chunks, [2]int{c.Start, len(c.Tokens)})
	}
	if _, err := b.Commit(make([]Sampled, b.open.draws)); err != nil {
		t.Fatal(err)
	}
	return chunks
}

func expectSteps(t *testing.T, b *Batcher, steps ...[][2]int) {
	t.Helper()
	for i, want := range steps {
		if got := advance(t, b); !slices.Equal(got, want) {
			t.Fatalf("step %d has chunks %v, want %v", i, got, want)
		}
	}
}

func TestDecodeRowsComeBeforePrefill(t *testing.T) {
	b := New(Limits{Rows: 8, Sequences: 4, Context: 100}, pages.DefaultGeometry(16, false), pages.Counts{Exact: 20}, Options{})
	mustAdd(t, b, 0, 3, 10)
	mustAdd(t, b, 1, 15, 10)
	mustAdd(t, b, 2, 2, 10)
	expectSteps(t, b,
		[][2]int{{0, 3}, {0, 5}},
		[][2]int{{3, 1}, {5, 7}},
		[][2]int{{4, 1}, {12, 3}, {0, 2}},
		[][2]int{{5, 1}, {15, 1}, {2, 1}})
}

func TestTheLatestArrivalIsPreemptedAndRecomputed(t *testing.T) {
	b := New(Limits{Rows: 64, Sequences: 4, Context: 100}, pages.DefaultGeometry(16, false), pages.Counts{Exact: 3}, Options{})
	mustAdd(t, b, 0, 16, 3)
	mustAdd(t, b, 1, 4, 9)
	mustAdd(t, b, 2, 7, 9)
	expectSteps(t, b,
		[][2]int{{0, 16}, {0, 4}, {0, 7}},
		[][2]int{{16, 1}, {4, 1}},
		[][2]int{{17, 1}, {5, 1}},
		[][2]int{{6, 1}, {0, 8}})
}

func usualGeometries() (all []pages.Geometry) {
	for _, windows := range [][]int{nil, {100, 0}, {100}} {
		for tiers := range pages.Forms {
			g := pages.Geometry{PageTokens: 16, Tiers: tiers, SinkPages: 1, RecentPages: 2, TierPages: [2]int{3, 1}}
			all = append(all, g.WithWindows(windows))
		}
	}
	return all
}

func TestAmplePoolsNeverHoldAStepBack(t *testing.T) {
	limits := Limits{Rows: 100, Sequences: 5, Context: 400}
	run := func(g pages.Geometry, pools pages.Counts) (steps [][][2]int) {
		b := New(limits, g, pools, Options{})
		for id := range 12 {
			mustAdd(t, b, id, 1+id*137%390, 60)
		}
		for len(b.byID) > 0 {
			steps = append(steps, advance(t, b))
		}
		return steps
	}
	budget := pages.Budget{Bytes: 1 << 40, ExactPageBytes: 4, ColdPageBytes: [3]int64{2, 1, 1}, SlidingPageBytes: [4]int64{4, 2, 1, 1}, Sequences: 5, Context: 400, Rows: 100}
	for _, g := range usualGeometries() {
		if diff := cmp.Diff(run(g, each(1000)), run(g, g.Divide(budget))); diff != "" {
			t.Error(g, diff)
		}
	}
}

func TestAPromptAloneMayFillTheContextAndDrawsNothing(t *testing.T) {
	b := New(Limits{Rows: 20, Sequences: 2, Context: 32}, pages.DefaultGeometry(16, false), pages.Counts{Exact: 3}, Options{})
	if err := b.Add(0, Request{Prompt: make([]int32, 32), PromptOnly: true}); err != nil {
		t.Fatal(err)
	}
	mustAdd(t, b, 1, 3, 2)
	expectSteps(t, b, [][2]int{{0, 20}}, [][2]int{{20, 12}, {0, 3}}, [][2]int{{3, 1}})
	if b.Next() != nil || b.Held() != (pages.Counts{}) {
		t.Errorf("%+v are still held", b.Held())
	}
}

func TestRefusals(t *testing.T) {
	b := New(Limits{Rows: 8, Sequences: 2, Context: 64}, pages.DefaultGeometry(16, false), pages.Counts{Exact: 2}, Options{})
	for _, c := range []struct {
		prompt, maxTokens int
		want              error
	}{{0, 1, ErrEmpty}, {64, 1, ErrTooLong}, {33, 0, ErrTooLarge}, {30, 4, ErrTooLarge}, {1, math.MaxInt, ErrTooLarge}, {30, 3, nil}} {
		if err := b.Add(0, Request{Prompt: make([]int32, c.prompt), MaxTokens: c.maxTokens}); !errors.Is(err, c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
	if b.Add(0, Request{Prompt: []int32{1}}) == nil {
		t.Error("an id was taken twice")
	}
	for _, temperature := range []float64{-1, math.NaN(), math.Inf(1)} {
		if b.Add(1, Request{Prompt: []int32{1}, Sampling: Sampling{Temperature: float32(temperature)}}) == nil {
			t.Errorf("temperature %v was accepted", temperature)
		}
	}
}

func TestDrawSeedsDifferByRequestAndPosition(t *testing.T) {
	seen := map[uint32]bool{}
	for i := range 64 * 64 {
		s := sequence{Request: Request{Seed: uint64(i%8) | uint64(i/8%8)<<32}, tokens: make([]int32, 1+i/64)}
		seen[s.drawSeed()] = true
	}
	if len(seen) != 64*64 {
		t.Errorf("%d draws have %d seeds", 64*64, len(seen))
	}
}

func TestSteadyDecodingAllocatesNothing(t *testing.T) {
	for i := range 2 * len(usualGeometries()) {
		g, pools := usualGeometries()[i/2], each(500)
		pools.Sliding = [4]int{50, 50, 50, 50}
		options := Options{PrefixCache: i%2 == 1, HostPages: each(9)}
		if i%3 == 0 {
			options.Ranks = Ranks{Top: 16, Prompt: 8, Default: AutoRank, Ladder: usualLadder}
			options.Adapter = &fakeAdapter{device: &fakeDevice{slots: make([]*fakeAdapter, 1)}, content: 1}
		}
		b := New(Limits{Rows: 64, Sequences: 4, Context: 2000}, g, pools, options)
		sampled := make([]Sampled, 4)
		start := func() {
			b.Clear()
			for id := range 4 {
				r := Request{Prompt: make([]int32, 1+id), Sampling: Sampling{Presence: float32(id % 2)}, Salt: fmt.Sprint(b.arrivals)}
				if err := b.Add(id, r); err != nil {
					t.Fatal(err)
				}
			}
			advance(t, b)
		}
		decode := func() {
			for range 900 {
				sampled[1].Token++
				b.Next()
				if events, err := b.Commit(sampled); err != nil || len(events) != 4 {
					t.Fatal(len(events), err)
				}
			}
		}
		// The cache fills first, so that the steps hash, evict and spill.
		for range 3 {
			start()
			decode()
		}
		start()
		before := b.Stats().Spills
		// One run of many steps, as AllocsPerRun rounds its mean down.
		if allocations := testing.AllocsPerRun(1, decode); allocations != 0 || (b.Stats().Spills > before) != b.options.PrefixCache {
			t.Errorf("%+v, %+v: %v allocations, with %d spills", g, b.options, allocations, b.Stats().Spills-before)
		}
	}
}
