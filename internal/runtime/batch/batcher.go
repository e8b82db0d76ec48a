package batch

import (
	"container/list"
	"fmt"
	"slices"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// Batcher is a continuous batcher. Next plans a step, and Commit takes the result of
// the oldest planned one. Up to MaxPlanned steps may wait for theirs, provided that
// the device runs them in order. Requests may be added or cancelled at any time.
//
// It serves in order of arrival, and admits a sequence only when every earlier
// one has all its tokens in the step. So only the latest running sequence can be
// in prefill, and it gets the rows that decoding leaves. A sequence that lacks a
// page takes those of the latest, which is computed again later. The earliest
// fits alone and so always advances, and every request ends.
type Batcher struct {
	limits    Limits
	options   Options
	geometry  pages.Geometry
	allocator *pages.Allocator
	pools     pages.Counts
	capacity  int

	byID    map[int]*sequence
	running []*sequence
	waiting list.List

	// plans is a ring, with planned steps from oldest on.
	plans           [MaxPlanned]plan
	oldest, planned int
	// open is the latest plan until its sequences have moved past it, and then nil.
	open        *plan
	useful      Step
	events      []Event
	preemptions int
}

// New returns a batcher over empty pools. Every limit must be positive.
func New(limits Limits, geometry pages.Geometry, pools pages.Counts, options Options) *Batcher {
	limits.Sequences = min(limits.Sequences, limits.Rows)
	b := &Batcher{
		limits:    limits,
		options:   options,
		geometry:  geometry,
		allocator: pages.NewAllocator(geometry, pools),
		pools:     pools,
		capacity:  geometry.Capacity(pools),
		byID:      map[int]*sequence{},
		useful:    Step{Chunks: make([]Chunk, 0, limits.Sequences)},
		events:    make([]Event, 0, limits.Sequences),
	}
	for i := range b.plans {
		b.plans[i] = newPlan(limits.Sequences)
	}
	return b
}

// Check refuses a request that could never finish. Any goroutine may call it at any time.
func (b *Batcher) Check(r *Request) error {
	if err := r.Check(b.limits.Context); err != nil {
		return err
	}
	if cached := r.Cached(b.limits.Context); cached > b.capacity {
		return fmt.Errorf("%w: it holds %d tokens of one sequence, and the prompt with its answer can take %d",
			ErrTooLarge, b.capacity, cached)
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
	s := &sequence{
		Request: r,
		id:      id,
		tokens:  slices.Clip(r.Prompt),
		limit:   min(r.Longest(b.limits.Context), b.capacity+1),
	}
	s.queued = b.waiting.PushBack(s)
	b.byID[id] = s
	return nil
}

// Cancel drops a request, if it is under way. It yields no more events, even
// from a step that is not yet committed.
func (b *Batcher) Cancel(id int) {
	if s := b.byID[id]; s != nil {
		b.end(s)
	}
}

// Clear drops every request, and the planned steps too.
func (b *Batcher) Clear() {
	for len(b.running) > 0 {
		b.end(b.running[len(b.running)-1])
	}
	for _, s := range b.byID {
		b.end(s)
	}
	b.planned, b.open = 0, nil
}

// Preemptions returns how often a sequence has lost its pages.
func (b *Batcher) Preemptions() int { return b.preemptions }

// Stats returns the present state and the totals.
func (b *Batcher) Stats() Stats {
	return Stats{
		Running: len(b.running), Waiting: b.waiting.Len(), Preemptions: b.preemptions,
		Pools: b.pools, InUse: b.Held(), HostPages: b.options.HostPages,
	}
}

// Held returns the pages in use.
func (b *Batcher) Held() pages.Counts { return b.pools.Minus(b.allocator.Free()) }

// Next plans a step, valid until the next call of Next or Commit. It returns nil when
// MaxPlanned steps wait, or no request has work left to plan.
func (b *Batcher) Next() *Step {
	if b.planned == MaxPlanned {
		return nil
	}
	b.movePast()
	p := &b.plans[(b.oldest+b.planned)%MaxPlanned]
	p.reset()
	b.open = p
	for whole := b.continueRunning(); whole && b.admit(); {
		whole = b.schedule(b.running[len(b.running)-1])
	}
	if len(p.step.Chunks) == 0 {
		b.open = nil
		return nil
	}
	p.held = b.Held()
	b.planned++
	return &p.step
}

// continueRunning reports whether all running sequences got all their tokens in.
func (b *Batcher) continueRunning() bool {
	for i := 0; i < len(b.running); i++ { //nolint:intrange // preemption shortens the list
		s := b.running[i]
		for b.allocator.Room(&s.table) == 0 && i < len(b.running)-1 {
			b.preemptLatest()
		}
		if !b.schedule(s) {
			return false
		}
	}
	return true
}

// schedule adds as many of a sequence's tokens as there are rows and pages for,
// and reports whether that was all of them.
func (b *Batcher) schedule(s *sequence) bool {
	start, pending := s.table.Tokens(), s.pending()
	count := min(pending, b.limits.Rows-b.open.rows, b.allocator.Room(&s.table))
	if count == 0 || b.allocator.Grow(&s.table, count) != nil {
		return false
	}
	chunk := Chunk{ID: s.id, Tokens: s.tokens[start : start+count], Start: start, Exact: s.table.Exact, Cold: s.table.Cold}
	if count == pending && !s.PromptOnly {
		chunk.Sample, chunk.Sampling, chunk.History, chunk.Seed = true, s.Sampling, s.history, s.drawSeed()
	}
	b.open.add(s, &chunk)
	return count == pending
}

// admit starts the first waiting sequence if all its tokens fit in the free
// pages. Starting on less would only feed the next preemption.
func (b *Batcher) admit() bool {
	first := b.waiting.Front()
	if first == nil || len(b.running) == b.limits.Sequences || b.open.rows == b.limits.Rows {
		return false
	}
	s := first.Value.(*sequence)
	if !b.allocator.Free().Covers(b.geometry.Needs(len(s.tokens))) {
		return false
	}
	b.waiting.Remove(first)
	s.queued = nil
	s.tokens = slices.Grow(s.tokens, s.limit-len(s.tokens))
	if s.history == nil {
		s.history = newHistory(&s.Sampling, s.Prompt, s.limit-len(s.Prompt))
	}
	b.allocator.Presize(&s.table, s.limit)
	b.running = append(b.running, s)
	return true
}

func (b *Batcher) preemptLatest() {
	last := len(b.running) - 1
	s := b.running[last]
	b.running = slices.Delete(b.running, last, last+1)
	b.allocator.Release(&s.table)
	s.queued = b.waiting.PushFront(s)
	b.preemptions++
}

// retire takes a sequence out of all later steps. Planned ones may still yield its events.
func (b *Batcher) retire(s *sequence) {
	if s.queued != nil {
		b.waiting.Remove(s.queued)
		s.queued = nil
	} else if i := slices.Index(b.running, s); i >= 0 {
		b.running = slices.Delete(b.running, i, i+1)
	}
	b.allocator.Release(&s.table)
}

func (b *Batcher) end(s *sequence) {
	b.retire(s)
	s.ended = true
	delete(b.byID, s.id)
}
