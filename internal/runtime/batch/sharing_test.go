package batch

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// rig runs a batcher on the fake device, a step ahead.
type rig struct {
	*testing.T
	*Batcher
	device  *fakeDevice
	results [][]Sampled
	// By request: the rows computed, the tokens drawn, and the cached tokens reported.
	rows, cached map[int]int
	answers      map[int][]int32
}

func newRig(t *testing.T, limits Limits, g pages.Geometry, pools pages.Counts, options Options) *rig {
	return &rig{
		T: t, Batcher: New(limits, g, pools, options), device: newFakeDevice(t, limits, g, pools),
		rows: map[int]int{}, cached: map[int]int{}, answers: map[int][]int32{},
	}
}

func (r *rig) add(request Request) (id int) {
	r.Helper()
	id = int(r.arrivals)
	if err := r.Add(id, request); err != nil {
		r.Fatal(err)
	}
	return id
}

func (r *rig) step() {
	step := r.Next()
	if step != nil {
		for _, c := range step.Chunks {
			r.rows[c.ID] += len(c.Tokens)
		}
		r.results = append(r.results, r.device.step(step))
	}
	if step == nil || len(r.results) == MaxPlanned {
		events, err := r.Commit(r.results[0])
		if r.results = r.results[1:]; err != nil {
			r.Fatal(err)
		}
		for _, e := range events {
			r.answers[e.ID], r.cached[e.ID] = append(r.answers[e.ID], e.Token), e.CachedTokens
		}
	}
}

func (r *rig) drain() {
	for len(r.byID) > 0 || r.Planned() > 0 {
		r.step()
	}
}

// hit runs a request alone, and returns its cached tokens.
func (r *rig) hit(request Request) int {
	r.Helper()
	request.MaxTokens = max(1, request.MaxTokens)
	id := r.add(request)
	r.drain()
	return r.cached[id]
}

// text returns tokens that start unlike those of any other name.
func text(name, length int) []int32 {
	tokens := make([]int32, length)
	for i := range tokens {
		tokens[i] = int32(name*1000 + i)
	}
	return tokens
}

func eachGeometry(t *testing.T, test func(t *testing.T, g pages.Geometry)) {
	for tiers, name := range []string{"exact", "one tier", "two tiers", "three tiers"} {
		g := pages.Geometry{PageTokens: 4, Tiers: tiers, SinkPages: 1, RecentPages: 2, TierPages: [2]int{3, 2}}
		for _, windows := range [][]int{{0}, {26, 0}, {26}} {
			t.Run(fmt.Sprint(name, " with windows ", windows), func(t *testing.T) { test(t, g.WithWindows(windows)) })
		}
	}
}

func each(count int) pages.Counts {
	return pages.Counts{Exact: count, Cold: [3]int{count, count, count}, Sliding: [4]int{count, count, count, count}}
}

var roomyLimits = Limits{Rows: 32, Sequences: 8, Context: 400}

func TestHitsCoverPromptsAnswersAndBranches(t *testing.T) {
	eachGeometry(t, func(t *testing.T, g pages.Geometry) {
		r := newRig(t, roomyLimits, g, each(200), Options{PrefixCache: true})
		prompt := text(1, 64)
		cold := r.hit(Request{Prompt: prompt, MaxTokens: 21})
		got := []int{
			cold,
			r.hit(Request{Prompt: slices.Concat(prompt, r.answers[0], text(2, 9))}),
			r.hit(Request{Prompt: prompt}),
			r.hit(Request{Prompt: slices.Concat(prompt[:42], text(3, 9))}),
			r.hit(Request{Prompt: prompt, ScorePrompt: true}),
			r.hit(Request{Prompt: prompt, Salt: "x"}),
			r.hit(Request{Prompt: prompt, Tenant: "x"}),
			r.hit(Request{Prompt: prompt[4:]}),
		}
		if want := []int{0, 84, 60, 40, 0, 0, 0, 0}; !slices.Equal(got, want) {
			t.Errorf("the hits are %v, want %v", got, want)
		}
		if stats := r.Stats(); stats.PrefixHits != 184 || stats.PrefixQueries != 64+94+64+51+64+64+60 {
			t.Errorf("%+v", stats)
		}
	})
}

func TestABurstComputesItsCommonStartOnce(t *testing.T) {
	eachGeometry(t, func(t *testing.T, g pages.Geometry) {
		r := newRig(t, roomyLimits, g, each(120), Options{PrefixCache: true})
		for i := range 6 {
			r.add(Request{Prompt: slices.Concat(text(1, 100), text(2+i, 10)), MaxTokens: 1})
		}
		r.drain()
		for id := 1; id < 6; id++ {
			if r.rows[id] != 10 {
				t.Errorf("request %d computed %d rows", id, r.rows[id])
			}
		}
	})
}

func TestARequestThatWaitsForSharedPagesHoldsNobodyUp(t *testing.T) {
	b := New(roomyLimits, pages.Geometry{PageTokens: 4}, each(100), Options{PrefixCache: true})
	for id, name := range []int{1, 1, 2, 2} {
		if err := b.Add(id, Request{Prompt: text(name, 10), MaxTokens: 1}); err != nil {
			t.Fatal(err)
		}
	}
	expectSteps(t, b, [][2]int{{0, 10}, {0, 10}}, [][2]int{{8, 2}, {8, 2}})
}

func TestEqualPromptsInTheQueueKeepTheirSaltsAndPins(t *testing.T) {
	r := newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, each(200), Options{PrefixCache: true})
	for _, request := range []Request{{}, {Salt: "x"}, {Salt: "x"}, {Salt: "x", Pin: 8}, {Salt: "x", Pin: 8, Tenant: "y"}} {
		request.Prompt, request.MaxTokens = text(1, 21), 1
		r.add(request)
	}
	r.drain()
	if want := map[int]int{0: 0, 1: 0, 2: 20, 3: 20, 4: 0}; !maps.Equal(r.cached, want) || r.Stats().Pinned.Exact != 4 {
		t.Errorf("the hits are %v, want %v; %d pages are pinned", r.cached, want, r.Stats().Pinned.Exact)
	}
}

func TestSnapshotsOutlastOtherYoungPages(t *testing.T) {
	g := pages.Geometry{PageTokens: 16, Tiers: 1, SinkPages: 1, RecentPages: 2}
	r := newRig(t, Limits{Rows: 32, Sequences: 1, Context: 1500}, g, pages.Counts{Exact: 20, Cold: [3]int{500}}, Options{PrefixCache: true})
	prompt := text(1, 1300)
	branch := func(at, name int) int { return r.hit(Request{Prompt: slices.Concat(prompt[:at], text(name, 5))}) }
	got := []int{r.hit(Request{Prompt: prompt, MaxTokens: 180}), branch(1300, 2), branch(1120, 3), branch(1120, 4), branch(160, 5), branch(160, 6)}
	if want := []int{0, 1296, 1024, 1120, 16, 160}; !slices.Equal(got, want) {
		t.Errorf("the hits are %v, want %v", got, want)
	}
}

func TestWindowedLayersResumeAtSnapshots(t *testing.T) {
	for _, windows := range [][]int{{40, 0}, {40}} {
		g := pages.Geometry{PageTokens: 16}.WithWindows(windows)
		r := newRig(t, Limits{Rows: 32, Sequences: 1, Context: 1500}, g, pages.Counts{Exact: 500, Sliding: [4]int{20}}, Options{PrefixCache: true})
		prompt := text(1, 1300)
		branch := func(at, name int) int { return r.hit(Request{Prompt: slices.Concat(prompt[:at], text(name, 5))}) }
		got := []int{r.hit(Request{Prompt: prompt, MaxTokens: 180}), branch(1300, 2), branch(1120, 3), branch(1120, 4), branch(160, 5), branch(160, 6)}
		if want := []int{0, 1296, 1024, 1120, 0, 160}; !slices.Equal(got, want) {
			t.Errorf("windows %v: the hits are %v, want %v", windows, got, want)
		}
	}
}

func TestEvictedPagesComeBackFromTheHost(t *testing.T) {
	eachGeometry(t, func(t *testing.T, g pages.Geometry) {
		for host, want := range map[int]int{0: 0, 500: 60} {
			r := newRig(t, roomyLimits, g, each(20), Options{PrefixCache: true, HostPages: each(host)})
			for name := range 12 {
				r.hit(Request{Prompt: text(name, 62)})
			}
			if got := r.hit(Request{Prompt: text(0, 62)}); got != want {
				t.Errorf("with %d slots, the hit is %d tokens, want %d", host, got, want)
			}
		}
	})
}

func TestAFloodFlushesNeitherSharedNorPinnedPrompts(t *testing.T) {
	eachGeometry(t, func(t *testing.T, g pages.Geometry) {
		r := newRig(t, roomyLimits, g, each(60), Options{PrefixCache: true})
		shared, pinned, single := Request{Prompt: text(1, 41)}, Request{Prompt: text(2, 50), Pin: 43}, Request{Prompt: text(3, 41)}
		for _, request := range []Request{shared, shared, pinned, single} {
			r.hit(request)
		}
		for name := range 200 {
			r.hit(Request{Prompt: text(10+name, 41)})
		}
		if got := []int{r.hit(shared), r.hit(pinned), r.hit(single)}; !slices.Equal(got, []int{40, 40, 0}) {
			t.Errorf("the hits are %v", got)
		}
	})
}

func TestPinsAreBoundedAndYieldToARequest(t *testing.T) {
	r := newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, pages.Counts{Exact: 40}, Options{PrefixCache: true})
	modest := Request{Prompt: text(1, 9), Pin: 9, Tenant: "modest"}
	r.hit(modest)
	for name := range 30 {
		r.hit(Request{Prompt: text(2+name, 20+name), Pin: 1000, Tenant: "greedy"})
		if pinned := r.Stats().Pinned.Exact; pinned > 10 {
			t.Fatalf("%d of 40 pages are pinned", pinned)
		}
	}
	if got := r.hit(modest); got != 8 {
		t.Errorf("another tenant's pins left a hit of %d tokens", got)
	}
	id := r.add(Request{Prompt: text(99, 100), MaxTokens: 61})
	if r.drain(); len(r.answers[id]) != 61 {
		t.Errorf("a request for the whole pool got %d tokens", len(r.answers[id]))
	}
}

func TestAPreemptedSequenceResumesFromTheCache(t *testing.T) {
	rows := func(options Options) int {
		r := newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, pages.Counts{Exact: 24}, options)
		r.add(Request{Prompt: text(1, 40), MaxTokens: 18})
		id := r.add(Request{Prompt: text(2, 40), MaxTokens: 18})
		if r.drain(); r.Preemptions() != 1 || r.cached[id] != 0 {
			t.Fatalf("%d preemptions, and %d cached tokens reported", r.Preemptions(), r.cached[id])
		}
		return r.rows[id] - 57
	}
	without, with, spilled := rows(Options{}), rows(Options{PrefixCache: true}), rows(Options{PrefixCache: true, HostPages: each(9)})
	if without < 40 || with > 12 || spilled > 3 {
		t.Errorf("rows computed again: %d with no cache, %d with one, %d with host slots", without, with, spilled)
	}
}

func TestClearForgetsPagesThatAStepMayNotHaveWritten(t *testing.T) {
	r := newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, each(40), Options{PrefixCache: true})
	request := Request{Prompt: text(1, 21)}
	r.add(request)
	r.Next()
	r.Clear()
	first := r.hit(request)
	r.Clear()
	if second := r.hit(request); first != 0 || second != 20 {
		t.Errorf("the hits are %d and %d", first, second)
	}
}

func TestTenantsSharePrefillRows(t *testing.T) {
	r := newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, each(1000), Options{})
	tenantOf := map[int]string{}
	for range 30 {
		tenantOf[r.add(Request{Prompt: text(1, 300), MaxTokens: 1, Tenant: "long"})] = "long"
	}
	for range 50 {
		r.step() // its head start earns it neither credit nor debt
	}
	clear(r.rows)
	for range 400 {
		tenantOf[r.add(Request{Prompt: text(1, 7), MaxTokens: 1, Tenant: "short"})] = "short"
	}
	for range 100 {
		r.step()
	}
	rows := map[string]int{}
	for id, count := range r.rows {
		rows[tenantOf[id]] += count
	}
	if rows["long"]+rows["short"] != 3200 || min(rows["long"], rows["short"]) < 1500 {
		t.Errorf("the rows went %v", rows)
	}
}

func TestNoRequestStarvesUnderEndlessArrivals(t *testing.T) {
	for name, tenant := range map[string]func(int) string{
		"its own tenant": func(int) string { return "large" },
		"another":        func(int) string { return "small" },
		"ever new ones":  func(step int) string { return string(rune('A' + step)) },
	} {
		r := newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, pages.Counts{Exact: 50}, Options{PrefixCache: true})
		large := -1
		for step := 0; large < 0 || r.byID[large] != nil; step++ {
			if step == 20 {
				large = r.add(Request{Prompt: text(0, 150), MaxTokens: 50, Tenant: "large"})
			}
			if r.Stats().Waiting < 10 {
				r.add(Request{Prompt: text(1+step, 20), MaxTokens: 9, Tenant: tenant(step)})
			}
			if r.step(); step > 200 {
				t.Fatalf("small requests of %s starve a large one", name)
			}
		}
	}
}

func TestTheTenantWithTheMostPagesIsPreempted(t *testing.T) {
	r := newRig(t, Limits{Rows: 64, Sequences: 8, Context: 100}, pages.Geometry{PageTokens: 4}, pages.Counts{Exact: 16}, Options{})
	for _, tenant := range []string{"many", "many", "many", "one"} {
		r.add(Request{Prompt: text(1, 15), MaxTokens: 5, Tenant: tenant})
	}
	if r.drain(); r.rows[2] == 19 || r.rows[3] != 19 {
		t.Errorf("the rows of each request are %v", r.rows)
	}
}

func TestAQuotaCountsSharedPagesOnceAndHoldsNoOtherTenantUp(t *testing.T) {
	r := newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, each(200), Options{PrefixCache: true, TenantQuota: 16})
	if err := r.Add(0, Request{Prompt: text(1, 60), MaxTokens: 6}); !errors.Is(err, ErrQuota) {
		t.Errorf("65 tokens gave %v", err)
	}
	for name := range 3 {
		r.add(Request{Prompt: text(name, 41), MaxTokens: 8, Tenant: "apart"})
		r.add(Request{Prompt: text(9, 41), MaxTokens: 8, Tenant: "alike"})
	}
	most := map[string]int{}
	for len(r.byID) > 0 {
		r.step()
		running := map[string]int{}
		for _, s := range r.running {
			running[s.Tenant]++
			most[s.Tenant] = max(most[s.Tenant], running[s.Tenant])
		}
	}
	if most["apart"] != 1 || most["alike"] != 3 {
		t.Errorf("the most that ran at once are %v", most)
	}
}

func TestAPageWhoseLastTokenIsUnknownIsNotKept(t *testing.T) {
	r := newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, each(40), Options{PrefixCache: true})
	id := r.add(Request{Prompt: text(1, 7)})
	r.Next()
	r.Next() // fills the second page with a placeholder
	if r.Cancel(id); r.Stats().Cached.Exact != 1 {
		t.Errorf("%+v are cached", r.Stats().Cached)
	}
}

// BenchmarkDecodeStep plans and commits steps of 256 sequences.
func BenchmarkDecodeStep(b *testing.B) {
	for _, cached := range []bool{false, true} {
		b.Run(fmt.Sprint("cache=", cached), func(b *testing.B) {
			batcher := New(Limits{Rows: 256, Sequences: 256, Context: 2048}, pages.DefaultGeometry(16, true),
				pages.Counts{Exact: 2048, Cold: [3]int{1 << 16}}, Options{PrefixCache: cached})
			sampled := make([]Sampled, 256)
			for b.Loop() {
				for id := len(batcher.byID); id < 256; id++ {
					if err := batcher.Add(id, Request{Prompt: []int32{int32(batcher.arrivals)}}); err != nil {
						b.Fatal(err)
					}
				}
				batcher.Next()
				if _, err := batcher.Commit(sampled); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkAddChoices queues the 128 choices of a long prompt.
func BenchmarkAddChoices(b *testing.B) {
	batcher := New(Limits{Rows: 2048, Sequences: 128, Context: 1 << 17}, pages.Geometry{PageTokens: 16}, each(1<<14), Options{PrefixCache: true})
	request := Request{Prompt: text(1, 128_000)}
	for b.Loop() {
		for id := range 128 {
			if err := batcher.Add(id, request); err != nil {
				b.Fatal(err)
			}
		}
		batcher.Clear()
	}
}
