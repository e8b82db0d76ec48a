package batch

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/prefix"
)

// Batcher is a continuous batcher. Next plans a step, and Commit takes the result of
// the oldest planned one. Up to MaxPlanned steps may wait for theirs, provided that
// the device runs them in order. Requests may be added or cancelled at any time.
//
// A step has a row for each decoding sequence. Tenants share the other rows, and each
// spends its own on one prompt at a time, in order of arrival. When pages run out, a
// late sequence gives up its own and starts again later. The earliest never does, and
// fits alone, so every request ends.
type Batcher struct {
	limits    Limits
	options   Options
	geometry  pages.Geometry
	allocator *pages.Allocator
	// cache is nil without a prefix cache.
	cache *prefix.Cache
	// capacity is the most tokens of one sequence that the pools hold, and allowed the most that the quota does too.
	capacity, allowed int

	byID map[int]*sequence
	// running is in order of arrival.
	running  []*sequence
	tenants  tenants
	arrivals int64
	slots    slotQueue
	failures []Failure
	ladder   Ladder

	// plans is a ring, with planned steps from oldest on.
	plans           [MaxPlanned]plan
	oldest, planned int
	// open is the latest plan until its sequences have moved past it, and then nil.
	open   *plan
	useful Step
	events []Event
	totals Stats
}

// New returns a batcher over empty pools. Every limit must be positive.
func New(limits Limits, geometry pages.Geometry, pools pages.Counts, options Options) *Batcher {
	limits.Sequences = min(limits.Sequences, limits.Rows)
	b := &Batcher{
		limits:    limits,
		options:   options,
		geometry:  geometry,
		ladder:    options.Ranks.Ladder,
		allocator: pages.NewAllocator(geometry, pools),
		capacity:  min(geometry.Capacity(pools), limits.Context),
		byID:      map[int]*sequence{},
		tenants:   tenants{byName: map[string]*tenant{}, credit: int64(limits.Rows)},
		useful:    Step{Chunks: make([]Chunk, 0, limits.Sequences)},
		events:    make([]Event, 0, limits.Sequences),
	}
	b.allowed = b.capacity
	if quota := options.TenantQuota; quota > 0 && quota <= b.capacity/geometry.PageTokens {
		b.allowed = quota * geometry.PageTokens
	}
	if options.PrefixCache {
		b.cache = prefix.New(geometry, b.allocator, options.HostPages, options.Identity)
	}
	for i := range b.plans {
		b.plans[i] = newPlan(limits.Sequences)
	}
	return b
}

// Check refuses a request that could never finish. Any goroutine may call it at any time.
func (b *Batcher) Check(r *Request) error {
	if err := cmp.Or(r.Check(b.limits.Context), CheckRank(r.Rank, b.options.Ranks.Top), r.CheckSparsity(b.geometry, &b.options.Sparsity)); err != nil {
		return err
	}
	switch cached := r.Cached(b.limits.Context, &b.options.Sparsity); {
	case cached > b.capacity:
		return fmt.Errorf("%w: it holds %d tokens of one sequence, and the prompt with its answer can take %d",
			ErrTooLarge, b.capacity, cached)
	case cached > b.allowed:
		return fmt.Errorf("%w: its %d pages hold %d tokens, and the prompt with its answer can take %d",
			ErrQuota, b.options.TenantQuota, b.allowed, cached)
	}
	return nil
}

// Add queues a request under an id of the caller's choice, unless Check refuses it.
// The request's slices are read until it ends.
func (b *Batcher) Add(id int, r Request) error {
	if err := b.Check(&r); err != nil {
		return err
	}
	if b.byID[id] != nil {
		return fmt.Errorf("request %d is already under way", id)
	}
	if r.Temperature < minTemperature {
		r.Temperature = 0
	}
	b.arrivals++
	s := &sequence{
		Request: b.withDefaults(r),
		id:      id,
		arrival: b.arrivals,
		tenant:  b.tenants.join(r.Tenant),
		tokens:  slices.Clip(r.Prompt),
		limit:   r.Longest(b.limits.Context),
	}
	if s.Peak(b.limits.Context, nil) > b.allowed {
		s.limit = b.allowed + 1
	}
	b.prepare(s)
	s.queued = s.tenant.waiting.PushBack(s)
	b.byID[id] = s
	return nil
}

// prepare ranks and hashes a prompt, once for all its choices, since every step waits meanwhile.
func (b *Batcher) prepare(s *sequence) {
	if last := s.tenant.waiting.Back(); last != nil {
		if twin := last.Value.(*sequence); !twin.started && twin.startsLike(&s.Request) {
			s.ranks, s.trail = twin.ranks, twin.trail.Clone()
			return
		}
	}
	if s.ranks = b.promptRanks(&s.Request); b.cache != nil {
		s.trail = b.cache.NewTrail(&s.tenant.Owner, s.Salt, digestOf(s.Adapter), s.text(), s.Pin)
	}
}

func (r *Request) startsLike(other *Request) bool {
	return r.Salt == other.Salt && r.Pin == other.Pin && r.Rank == other.Rank && r.Inputs == other.Inputs &&
		bytes.Equal(digestOf(r.Adapter), digestOf(other.Adapter)) && slices.Equal(r.Prompt, other.Prompt)
}

// Cancel drops a request, if it is under way. It yields no more events, even
// from a step that is not yet committed.
func (b *Batcher) Cancel(id int) {
	if s := b.byID[id]; s != nil {
		b.end(s)
	}
}

// Discard is Cancel for a request, perhaps ended, whose pages must not stay in the prefix cache.
func (b *Batcher) Discard(id int, r *Request) {
	if s := b.byID[id]; s != nil {
		b.discard(s)
	} else if b.cache != nil {
		r := b.withDefaults(*r)
		trail := b.cache.NewTrail(&prefix.Owner{Name: r.Tenant}, r.Salt, digestOf(r.Adapter), r.textOf(r.Prompt, b.promptRanks(&r)), 0)
		b.cache.Forget(&trail)
	}
}

func (b *Batcher) discard(s *sequence) {
	if b.end(s); b.cache != nil {
		b.cache.Forget(&s.trail)
	}
}

// Clear drops every request, and the planned steps too. If there are any, it
// empties the prefix cache, since they may never have written their pages.
func (b *Batcher) Clear() {
	for len(b.running) > 0 {
		b.end(b.running[len(b.running)-1])
	}
	for _, s := range b.byID {
		b.end(s)
	}
	if b.open != nil {
		b.dropPruned(b.open)
	}
	if b.cache != nil && b.planned > 0 {
		b.cache.Empty()
	}
	b.planned, b.open = 0, nil
}

// Preemptions returns how often a sequence has lost its pages.
func (b *Batcher) Preemptions() int { return b.totals.Preemptions }

// Stats returns the present state and the totals.
func (b *Batcher) Stats() Stats {
	stats := b.totals
	stats.Running, stats.Waiting = len(b.running), b.tenants.waiting()
	stats.InUse, stats.Cached = b.Held(), b.allocator.Kept()
	if b.cache != nil {
		stats.Pinned, stats.HostUsed = b.cache.Usage()
	}
	return stats
}

// Held returns the pages that running sequences hold.
func (b *Batcher) Held() pages.Counts { return b.allocator.InUse() }

// Next plans a step, valid until the next call of Next, Commit or Cancel. It returns nil
// when MaxPlanned steps wait, or no request has work left to plan. It may fill an adapter's
// slot, so the steps that it gave before must have been submitted. See also Failures.
func (b *Batcher) Next() *Step {
	if b.failures = b.failures[:0]; b.planned == MaxPlanned {
		return nil
	}
	b.movePast()
	p := &b.plans[(b.oldest+b.planned)%MaxPlanned]
	p.reset()
	p.ladder, p.step.Ladder = b.ladder, b.plans[(b.oldest+b.planned+MaxPlanned-1)%MaxPlanned].ladder
	b.open = p
	b.fill()
	if len(p.step.Chunks) == 0 {
		b.open = nil
		return nil
	}
	if b.cache != nil {
		p.step.Spills, p.step.Restores = b.cache.TakeCopies()
		b.totals.Spills += int64(len(p.step.Spills))
		b.totals.Restores += int64(len(p.step.Restores))
	}
	p.held = b.Held()
	b.planned++
	return &p.step
}

// retire takes a sequence out of all later steps. Planned ones may still yield its events.
func (b *Batcher) retire(s *sequence) {
	switch {
	case s.tenant == nil:
		return
	case s.queued != nil:
		s.tenant.waiting.Remove(s.queued)
		b.slots.leave(s)
	default:
		b.stop(s)
	}
	b.tenants.leave(s.tenant)
	s.tenant = nil
}

// stop takes a running sequence's place, slot and pages.
func (b *Batcher) stop(s *sequence) {
	i := slices.Index(b.running, s)
	b.running = slices.Delete(b.running, i, i+1)
	if s.tenant.prefilling == s {
		s.tenant.prefilling = nil
	}
	s.charge(0)
	s.leaveSlot()
	if b.cache != nil {
		b.cache.Release(&s.trail, &s.table, s.text())
	} else {
		b.allocator.Release(&s.table)
	}
	s.dropped = 0
}

func (b *Batcher) end(s *sequence) {
	b.retire(s)
	s.ended = true
	delete(b.byID, s.id)
}
