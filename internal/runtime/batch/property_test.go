package batch

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// trial is a random workload on random pools, with arrivals and cancellations.
type trial struct {
	*testing.T
	seed      uint64
	random    *rand.Rand
	batcher   *Batcher
	device    *fakeDevice
	pools     pages.Counts
	got, want map[int]outcome
	// texts are earlier prompts with their answers, from which later ones borrow, whoever their owner.
	texts [][]int32
	// tenants is how many there are.
	tenants, longestPrompt int
	// results are those of the steps that wait for Commit.
	results [][]Sampled

	// choices draws ranks, ladders and adapters. ladders has the one in force as each request's position was drawn.
	choices  *rand.Rand
	adapters []Adapter
	requests map[int]Request
	ladder   *Ladder
	ladders  map[[2]int]*Ladder
	// broken, if set, fails its activations.
	broken           *fakeAdapter
	failures, waited int
	// sparse is nil in a dense trial.
	sparse *sparseCounts
}

func newTrial(t *testing.T, seed uint64, cached bool) *trial {
	random := rand.New(rand.NewPCG(seed, 0))
	g := pages.Geometry{
		PageTokens: []int{2, 4, 4, 16, 32}[random.IntN(5)], Tiers: random.IntN(pages.MaxTiers + 1),
		SinkPages: random.IntN(3), RecentPages: random.IntN(3), TierPages: [2]int{1 + random.IntN(3), 1 + random.IntN(3)},
	}
	window := 1 + int(seed*7919%61)
	g = g.WithWindows([][]int{nil, nil, {0, window}, {window}}[seed/2%4])
	limits := Limits{Rows: 1 + random.IntN(70), Sequences: 1 + random.IntN(6), Context: 2 + random.IntN(150)}
	randomCounts := func(exact, cold int) pages.Counts {
		var counts pages.Counts
		for _, pool := range g.Pools() {
			tokens := cold
			if pages.TierOf(pool) == pages.ExactPool {
				tokens = exact
			}
			*counts.Of(pool) = random.IntN(tokens / g.PageTokens)
		}
		return counts
	}
	pools := g.Divide(pages.Budget{
		Bytes: random.Int64N(int64(1600 / g.PageTokens)), ExactPageBytes: 4, ColdPageBytes: [3]int64{2, 1, 1}, SlidingPageBytes: [4]int64{3, 1, 1, 1},
		Sequences: limits.Sequences, Context: limits.Context, Rows: limits.Rows,
	})
	if seed%2 == 0 {
		pools = randomCounts(300, 200)
	}
	options := Options{PrefixCache: cached}
	if random.IntN(3) > 0 {
		options.HostPages = randomCounts(300, 300)
	}
	if random.IntN(4) == 0 {
		options.TenantQuota = 1 + random.IntN(200/g.PageTokens)
	}
	choices := rand.New(rand.NewPCG(seed, 1))
	if choices.IntN(2) == 0 {
		options.Ranks = Ranks{Top: 3, Prompt: 2, Default: []int{AutoRank, AutoRank, 3}[choices.IntN(3)], Ladder: *randomLadder(choices)}
	}
	x := &trial{
		choices: choices, requests: map[int]Request{}, ladder: &options.Ranks.Ladder, ladders: map[[2]int]*Ladder{}, adapters: []Adapter{nil},
		T: t, seed: seed, random: random, batcher: New(limits, g, pools, options), device: newFakeDevice(t, limits, g, pools),
		pools: pools, got: map[int]outcome{}, want: map[int]outcome{}, tenants: 1 + random.IntN(3), longestPrompt: limits.Context - 1,
	}
	if choices.IntN(3) == 0 {
		x.device.slots = make([]*fakeAdapter, 1+choices.IntN(2))
		for _, content := range []byte{1, 1, 2, 3} {
			x.adapters = append(x.adapters, &fakeAdapter{device: x.device, content: content})
		}
	}
	return x
}

func randomLadder(random *rand.Rand) *Ladder {
	low := float32(random.IntN(8)) / 4
	return &Ladder{{Rank: 1 + random.Int32N(2)}, {low, 2}, {low + 2, 2 + random.Int32N(2)}}
}

// next plans a step, now and then with a new ladder, and drops what has failed.
func (x *trial) next() *Step {
	step := x.batcher.Next()
	for _, f := range x.batcher.Failures() {
		if x.failures++; x.requests[f.ID].Adapter != Adapter(x.broken) || !errors.Is(f.Err, errBroken) {
			x.Fatalf("seed %d: request %d failed with %v", x.seed, f.ID, f.Err)
		}
		delete(x.want, f.ID)
	}
	if step == nil {
		return nil
	}
	for _, c := range step.Chunks {
		if c.Sample {
			x.ladders[[2]int{c.ID, c.Position() + len(c.Tokens)}] = x.ladder
		}
	}
	if x.sparse != nil {
		x.sparse.add(step)
	}
	if x.batcher.slots.first != nil {
		x.waited++
	}
	if x.choices.IntN(4) == 0 {
		x.ladder = randomLadder(x.choices)
		x.batcher.SetLadder(*x.ladder)
	}
	return step
}

// alone takes the present ladder for positions that are yet to be drawn.
func (x *trial) alone(id int) outcome {
	r, b, limit := x.requests[id], x.batcher, x.device.limits.Context
	if r.Peak(limit, &b.options.Sparsity) > b.allowed {
		limit = b.allowed + 1
	}
	return alone(r, limit, b.options.Ranks, func(position int) *Ladder {
		if ladder := x.ladders[[2]int{id, position}]; ladder != nil {
			return ladder
		}
		return x.ladder
	}, memory{geometry: b.geometry, sparsity: *r.sparsityOr(&b.options.Sparsity)})
}

// prompt returns new tokens, most often after all or part of an earlier text.
func (x *trial) prompt() (tokens []int32) {
	most := x.longestPrompt
	length := 1 + x.random.IntN(most)
	if len(x.texts) > 0 && x.random.IntN(4) > 0 {
		text := x.texts[x.random.IntN(len(x.texts))]
		tokens = slices.Clone(text[:min(most, len(text), 1+x.random.IntN(2*len(text)))])
		length = min(most, len(tokens)+x.random.IntN(2)*x.random.IntN(20))
	}
	for len(tokens) < length {
		tokens = append(tokens, x.random.Int32N(fakeVocab))
	}
	return tokens
}

func (x *trial) add(id int) {
	tenant, salt := x.random.IntN(x.tenants), x.random.IntN(8)/7
	r := Request{
		Prompt: x.prompt(), MaxTokens: x.random.IntN(60),
		Sampling: Sampling{Temperature: float32(x.random.IntN(2)), Repetition: float32(x.random.IntN(3)), Presence: float32(x.random.IntN(2))},
		Seed:     x.random.Uint64(), Stop: []int32{x.random.Int32N(3 * fakeVocab)},
		PromptOnly: x.random.IntN(12) == 0, ScorePrompt: x.random.IntN(12) == 0, Pin: x.random.IntN(2) * x.random.IntN(60),
		// Joined, "" and "a" read as "a" and "" do.
		Tenant: "aa"[:tenant], Salt: "a"[:salt], Sparsity: x.ownSparsity(),
	}
	if r.Adapter = x.adapters[x.choices.IntN(len(x.adapters))]; x.batcher.options.Ranks.Top > 0 {
		r.Rank = []int{0, 0, AutoRank, 2, 2, 3}[x.choices.IntN(6)]
	}
	x.requests[id] = r
	err := x.batcher.Add(id, r)
	if err != nil && !errors.Is(err, ErrTooLarge) && !errors.Is(err, ErrQuota) {
		x.Fatal(err)
	}
	x.device.owners[id] = uint32(2*tenant + salt)
	if err == nil && !r.PromptOnly {
		x.want[id] = x.alone(id)
		x.texts = append(x.texts, slices.Concat(r.Prompt, x.want[id].Tokens))
	}
}

func (x *trial) maybeCancel(ids int) {
	if id := x.random.IntN(400); id < ids && x.batcher.byID[id] != nil {
		if id%4 == 0 {
			x.batcher.Discard(id, &x.batcher.byID[id].Request)
		}
		x.batcher.Cancel(id)
		delete(x.want, id)
		delete(x.got, id)
	}
}

// run commits a step before or after it plans the next, at random.
func (x *trial) run(requests int) {
	calm := 2 + x.random.IntN(20)
	if len(x.adapters) > 1 {
		x.broken = &fakeAdapter{device: x.device, content: 4, broken: true}
		x.adapters = append(x.adapters, x.broken)
	}
	for added, steps := 0, 0; ; steps++ {
		for burst := x.random.IntN(calm) == 0; burst && added < requests; burst = x.random.IntN(2) == 0 {
			x.add(added)
			added++
		}
		x.maybeCancel(added)
		step := x.next()
		switch idle := step == nil && x.batcher.Planned()+len(x.batcher.Failures()) == 0; {
		case idle && len(x.batcher.byID) > 0, steps > requests*(100+2*x.device.limits.Context):
			x.Fatalf("seed %d: %d requests do not end", x.seed, len(x.batcher.byID))
		case idle && added == requests:
			return
		case step != nil:
			x.audit(step)
			x.results = append(x.results, x.device.step(step))
		}
		for len(x.results) > 0 && (step == nil || len(x.results) == MaxPlanned || x.random.IntN(5) == 0) {
			x.maybeCancel(added)
			x.commit(x.results[0])
			x.results = x.results[1:]
		}
	}
}

// audit checks the books against the tables of all running sequences.
func (x *trial) audit(step *Step) {
	b, holders := x.batcher, map[place]int{}
	var inUse pages.Counts
	owned := map[*tenant]map[place]bool{} // each page in its oldest form
	for _, s := range b.running {
		for _, p := range places(&s.table) {
			if holders[p]++; holders[p] == 1 {
				*inUse.Of(p.pool)++
			}
			if owned[s.tenant] == nil {
				owned[s.tenant] = map[place]bool{}
			}
			if p.pool == b.geometry.Coldest() {
				owned[s.tenant][p] = true
			}
		}
	}
	for _, prune := range step.Prunes {
		for _, page := range prune.From {
			if p := (place{b.geometry.Coldest(), page}); !slices.Contains(prune.To, page) {
				if holders[p]++; holders[p] == 1 {
					*inUse.Of(p.pool)++
				}
			}
		}
	}
	for _, prune := range step.Prunes {
		if slices.ContainsFunc(prune.To, func(page int32) bool { return holders[place{b.geometry.Coldest(), page}] != 1 }) {
			x.Fatalf("seed %d: %+v writes a shared page", x.seed, prune)
		}
	}
	if stats := b.Stats(); stats.InUse != inUse || !x.pools.Covers(stats.InUse.Plus(stats.Cached)) {
		x.Fatalf("seed %d: the tables hold %+v, and the books say %+v", x.seed, inUse, stats)
	}
	for t, held := range owned {
		if quota := b.options.TenantQuota; quota > 0 && len(held) > quota {
			x.Fatalf("seed %d: tenant %q holds %d pages of a quota of %d", x.seed, t.Name, len(held), quota)
		}
	}
	for i := range step.Chunks {
		for _, p := range x.device.written(&step.Chunks[i]) {
			if holders[p] != 1 {
				x.Fatalf("seed %d: %+v is written while %d hold it", x.seed, p, holders[p])
			}
		}
		if s := b.byID[step.Chunks[i].ID]; (s.ScorePrompt || s.PromptOnly) && s.cached > 0 {
			x.Fatalf("seed %d: a prompt to be scored took a hit", x.seed)
		}
	}
	for _, c := range slices.Concat(step.Spills, step.Restores) {
		if int(c.Slot) >= *b.options.HostPages.Of(c.Pool) {
			x.Fatalf("seed %d: %+v is outside the host's slots", x.seed, c)
		}
	}
}

func (x *trial) commit(sampled []Sampled) {
	events, err := x.batcher.Commit(sampled)
	if err != nil {
		x.Fatal(err)
	}
	for _, e := range events {
		x.got[e.ID] = outcome{Tokens: append(x.got[e.ID].Tokens, e.Token), Ranks: append(x.got[e.ID].Ranks, e.Rank), Finish: e.Finish}
	}
}

func (x *trial) checkResults() {
	for id := range x.want {
		if x.batcher.options.Ranks.Top > 0 {
			x.want[id] = x.alone(id)
		}
	}
	if !reflect.DeepEqual(x.want, x.got) {
		x.Fatalf("seed %d: %s", x.seed, cmp.Diff(x.want, x.got))
	}
}

// checkNoLeak requires that all pages and slots are free once the cache lets go of its own.
func (x *trial) checkNoLeak() {
	b := x.batcher
	if b.cache != nil {
		b.cache.Empty()
	}
	for _, a := range x.adapters[1:] {
		if taken := a.(*fakeAdapter).taken; taken != 0 {
			x.Fatalf("seed %d: the end leaves a slot taken %d times", x.seed, taken)
		}
	}
	var zero pages.Counts
	stats := b.Stats()
	if b.allocator.Free() != x.pools || stats.InUse != zero || stats.Cached != zero || stats.Pinned != zero || stats.HostUsed != zero ||
		stats.Running+stats.Waiting+len(b.tenants.all)+len(b.tenants.byName) > 0 {
		x.Fatalf("seed %d: the end leaves %+v", x.seed, stats)
	}
}

// The fake device checks the content and the owner of all that each token reads, and the
// pools panic at a page that is freed twice. What is wanted comes from no batcher at all.
func TestRandomWorkloadsGiveEachRequestItsOwnResult(t *testing.T) {
	// These count by tiers, and then for some layers with a window and for all.
	var preemptions, hits, restores, pins [pages.Forms + 2]int
	finished, failures, waited := 0, 0, 0
	for seed := range uint64(1100) {
		x := newTrial(t, seed, seed%5 > 0)
		x.run(20)
		x.checkResults()
		stats, g := x.batcher.Stats(), x.batcher.geometry
		kind := []int{g.Tiers, g.Tiers, pages.Forms, pages.Forms + 1}[seed/2%4]
		preemptions[kind] += stats.Preemptions
		hits[kind] += int(stats.PrefixHits)
		restores[kind] += int(stats.Restores)
		pins[kind] += *stats.Pinned.Of(g.PoolOf(pages.ExactPool, g.Window))
		finished, failures, waited = finished+len(x.got), failures+x.failures, waited+x.waited
		x.checkNoLeak()
	}
	t.Logf("%d finished; by kind: preemptions %v, tokens hit %v, restores %v, pins %v", finished, preemptions, hits, restores, pins)
	if slices.Min(slices.Concat(preemptions[:], hits[:], restores[:], pins[:])) < 50 || finished < 5000 || min(failures, waited) < 200 {
		t.Error("the workloads are too easy")
	}
}
