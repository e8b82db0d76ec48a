package batch

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// sight is what a token's result depends on besides its inputs: how many tokens were dropped before it, and its picks.
func sight(dropped, picks int, rule pages.Rule) int32 {
	if picks > 0 {
		return int32(picks+100*int(rule)) << 8
	}
	return int32(dropped) << 8
}

// survivors is the fake model's eviction. Its choice depends on all that a Prune says.
func survivors(candidates []slot, count, position int, rule pages.Rule) []slot {
	score := func(s slot) uint32 { return mix(s.hash + uint32(3*position+int(rule))) }
	kept := slices.SortedStableFunc(slices.Values(candidates), func(a, b slot) int { return cmp.Compare(score(a), score(b)) })[:count]
	slices.SortFunc(kept, func(a, b slot) int { return a.position - b.position })
	return kept
}

func (d *fakeDevice) prune(step *Step) {
	pool, size := d.pools[d.geometry.Coldest()], d.geometry.PageTokens
	if err := step.CheckPrunes(d.geometry, len(pool), d.limits); err != nil {
		d.t.Fatal(err)
	}
	for _, p := range step.Prunes {
		var candidates []slot
		for i, page := range p.From {
			if j := slices.Index(p.To, page); j >= 0 && j != i {
				d.t.Fatalf("%+v writes a page that it reads elsewhere", p)
			}
			candidates = append(candidates, pool[page]...)
		}
		kept := survivors(candidates, len(p.To)*size, p.Position, p.Rule)
		for i, page := range p.To {
			copy(pool[page], kept[i*size:])
		}
	}
}

// memory is the fake model's cache for one sequence, with no pages.
type memory struct {
	geometry         pages.Geometry
	sparsity         pages.Sparsity
	prompt, position int
	kept             []slot
}

// feed computes a token, and returns its hash and a digest of what it sees if any was dropped.
func (m *memory) feed(token int32) (hash, view uint32) {
	size, picks, first, end := m.geometry.PageTokens, 0, 0, 0
	if m.sparsity.On() {
		first, end = m.sparsity.Old(m.geometry, len(m.kept))
	}
	if e := m.sparsity.Evict; e.On() && (m.position == m.prompt || m.position > m.prompt && m.position%e.Every == 0) {
		if excess := len(m.kept)/size*size - e.Tokens; excess > 0 {
			old := m.kept[first*size : end*size]
			m.kept = slices.Concat(m.kept[:first*size], survivors(old, len(old)-excess, m.position, e.Rule), m.kept[end*size:])
		}
	}
	if m.sparsity.Select.On() && m.position >= m.prompt {
		picks = m.sparsity.Picks(m.geometry, m.position)
	}
	if len(m.kept) > 0 {
		hash = m.kept[len(m.kept)-1].hash
	}
	hash = chain(hash, token+sight(m.position-len(m.kept), picks, m.sparsity.Select.Rule))
	m.kept = append(m.kept, slot{position: m.position, hash: hash})
	m.position++
	for i := 0; len(m.kept) < m.position && i < len(m.kept); i++ {
		view += mix(m.kept[i].hash)
	}
	return hash, view
}

// vary returns a sparsity that s admits, with a random budget and rule.
func vary(s pages.Sparsity, g pages.Geometry, random *rand.Rand) *pages.Sparsity {
	if s.Evict.On() {
		s.RecentPages += random.IntN(2)
	}
	tokens, rule := s.Least(g)+random.IntN(3)*g.PageTokens, pages.Rule(random.IntN(3))
	if s.Evict.On() {
		s.Evict = pages.Eviction{Tokens: tokens, Every: (1 + random.IntN(8)) * g.PageTokens, Rule: rule}
	} else {
		s.Select = pages.Selection{Tokens: tokens, Fraction: float64(random.IntN(3)) / 3, Rule: rule}
	}
	return &s
}

// ownSparsity is mostly nil, and always in a dense trial.
func (x *trial) ownSparsity() *pages.Sparsity {
	if plan := x.batcher.options.Sparsity; plan.On() {
		return []*pages.Sparsity{nil, nil, nil, {}, vary(plan, x.batcher.geometry, x.choices)}[x.choices.IntN(5)]
	}
	return nil
}

func TestRandomSparseWorkloadsGiveEachRequestItsOwnResult(t *testing.T) {
	var sum sparseCounts
	for seed := range uint64(700) {
		x := newTrial(t, seed, seed%5 > 0)
		g := x.batcher.geometry
		if g.AllSlide || g.PageTokens > 4 || x.device.limits.Context < 40 {
			continue
		}
		// Both of the fake's layers go on from the token before, so with a window it must be kept.
		plan := pages.Sparsity{SinkPages: x.choices.IntN(3), RecentPages: max(x.choices.IntN(3), min(g.Window, 1))}
		if seed%3 > 0 {
			plan.Evict.Tokens = 1
		}
		x.batcher.options.Sparsity, x.sparse = *vary(plan, g, x.choices), &sum
		if seed%7 < 4 {
			x.tighten()
		}
		x.run(20)
		x.checkResults()
		x.checkNoLeak()
	}
	t.Logf("%+v", sum)
	if min(sum.inPlace, sum.copied, sum.picks, sum.prunedAgain, sum.pickedAgain, sum.withRestores) < 5 {
		t.Error("the workloads are too easy")
	}
}

// tighten leaves the coldest pool room for about two budgets, and prompts short, so that answers are preempted.
func (x *trial) tighten() {
	g, options := x.batcher.geometry, x.batcher.options
	budget := max(options.Sparsity.Evict.Tokens, options.Sparsity.Select.Tokens)
	x.pools = g.Needs(x.device.limits.Context).Plus(x.pools)
	*x.pools.Of(g.Coldest()) = g.PagesOf(2*budget + options.Sparsity.Evict.Every)
	x.batcher, x.device.pools = New(x.device.limits, g, x.pools, options), newFakeDevice(x.T, x.device.limits, g, x.pools).pools
	x.longestPrompt = min(x.longestPrompt, budget+2*g.PageTokens)
}

// sparseCounts says what the trials have covered.
type sparseCounts struct{ inPlace, copied, picks, prunedAgain, pickedAgain, withRestores int }

func (n *sparseCounts) add(step *Step) {
	for _, p := range step.Prunes {
		if slices.Equal(p.To, p.From[:len(p.To)]) {
			n.inPlace++
		} else {
			n.copied++
		}
		n.withRestores += min(len(step.Restores), 1)
	}
	for _, c := range step.Chunks {
		if n.picks += min(c.Picks, 1); !c.Sample {
			n.prunedAgain, n.pickedAgain = n.prunedAgain+min(c.Dropped, 1), n.pickedAgain+min(c.Picks, 1)
		}
	}
}

func evicting(g pages.Geometry) pages.Sparsity {
	s := pages.Sparsity{SinkPages: 1, RecentPages: 2, Evict: pages.Eviction{Tokens: 1, Every: 32}}
	s.Evict.Tokens = s.Least(g) + g.PageTokens
	return s
}

func eachEvictable(t *testing.T, test func(g pages.Geometry, options Options)) {
	t.Helper()
	for i, g := range usualGeometries() {
		if !g.AllSlide {
			test(g, Options{PrefixCache: i%3 > 0, Sparsity: evicting(g)})
		}
	}
}

// With the prefix cache, the full pool has no fresh page, and some of the prompt's are pinned.
func TestALongAnswerRunsInPoolsThatHoldOnlyItsPrompt(t *testing.T) {
	eachEvictable(t, func(g pages.Geometry, options Options) {
		request := Request{Prompt: text(1, 400), MaxTokens: 700, Pin: 64}
		options.TenantQuota = g.PagesOf(401)
		r := newRig(t, Limits{Rows: 64, Sequences: 2, Context: 2000}, g, g.Needs(401), options)
		want := alone(request, 2000, Ranks{}, nil, memory{geometry: g, sparsity: options.Sparsity}).Tokens
		ids := []int{r.add(request), r.add(request)}
		r.drain()
		if !slices.Equal(r.answers[ids[0]], want) || !slices.Equal(r.answers[ids[1]], want) {
			t.Errorf("%+v: the answers are wrong", g)
		}
		if request.Sparsity = new(pages.Sparsity); !errors.Is(r.Check(&request), ErrTooLarge) && !errors.Is(r.Check(&request), ErrQuota) {
			t.Errorf("%+v: the same request fits with no eviction", g)
		}
	})
}

func TestOnlyPromptsAreSharedAndPruningLeavesThemWhole(t *testing.T) {
	g := pages.DefaultGeometry(16, true)
	for _, sparsity := range []pages.Sparsity{evicting(g), {Select: pages.Selection{Tokens: 96}}} {
		r := newRig(t, Limits{Rows: 64, Sequences: 2, Context: 2000}, g, each(200), Options{PrefixCache: true, Sparsity: sparsity})
		prompt := text(1, 330)
		r.hit(Request{Prompt: prompt, MaxTokens: 100})
		if hit := r.hit(Request{Prompt: slices.Concat(prompt, r.answers[0])}); hit != 320 {
			t.Errorf("%+v: the next turn found %d tokens, not the prompt's 320", sparsity, hit)
		}
	}
}

func TestPagesStayFlatAndNothingIsAllocatedOverALongAnswer(t *testing.T) {
	eachEvictable(t, func(g pages.Geometry, options Options) {
		b, sampled := New(Limits{Rows: 64, Sequences: 2, Context: 1 << 16}, g, g.Needs(1000).Plus(g.Needs(1000)), options), make([]Sampled, 2)
		mustAdd(t, b, 0, 20, 0)
		mustAdd(t, b, 1, 35, 0)
		advance(t, b)
		bound := g.Needs(options.Sparsity.Evict.Tokens + 33)
		allocations := testing.AllocsPerRun(1, func() {
			for range 16 << 10 {
				b.Next()
				if held := b.Held(); !bound.Plus(bound).Covers(held) {
					t.Fatalf("%+v: two sequences hold %+v", g, b.Held())
				}
				if events, err := b.Commit(sampled); err != nil || len(events) != 2 {
					t.Fatal(len(events), err)
				}
			}
		})
		if allocations != 0 {
			t.Errorf("%+v: %v allocations", g, allocations)
		}
	})
}

func TestPrunedTokensKeepThePlacesOfGivenInputs(t *testing.T) {
	g := pages.Geometry{PageTokens: 16}
	given := make([]Given, 200)
	given[199].Place = along(49)
	inputs, err := NewInputs(given)
	b := New(Limits{Rows: 200, Sequences: 1, Context: 400}, g, each(20), Options{Sparsity: evicting(g)})
	if err := errors.Join(err, b.Add(0, Request{Prompt: text(1, 200), Inputs: inputs})); err != nil {
		t.Fatal(err)
	}
	advance(t, b)
	step := b.Next()
	got := []any{step.Prunes[0].Position, step.Chunks[0].GivenAt(0).Place, step.Chunks[0].Start, step.Chunks[0].Position()}
	if want := []any{50, along(50), 6*16 + 8, 200}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if b.Clear(); b.Held() != (pages.Counts{}) {
		t.Errorf("a pruning that was never committed leaves %+v", b.Held())
	}
}

func TestARequestsSparsityMustSuitThePlans(t *testing.T) {
	g := pages.DefaultGeometry(16, true)
	b := New(Limits{Rows: 8, Sequences: 1, Context: 400}, g, each(40), Options{Sparsity: evicting(g)})
	for want, change := range map[string]func(*pages.Sparsity){
		"no `select`":     func(s *pages.Sparsity) { s.Select.Tokens = 128 },
		"spares 1 and 2":  func(s *pages.Sparsity) { s.SinkPages++ },
		"is unknown":      func(s *pages.Sparsity) { s.Evict.Rule = 3 },
		"whole pages":     func(s *pages.Sparsity) { s.Evict.Every = 0 },
		"the least is 80": func(s *pages.Sparsity) { s.Evict.Tokens = 64 },
		"above the limit": func(s *pages.Sparsity) { s.Evict.Tokens = 1 << 62 },
	} {
		own := evicting(g)
		change(&own)
		if err := b.Add(0, Request{Prompt: text(1, 9), Sparsity: &own}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
