package batch

import (
	"cmp"
	"slices"

	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/prefix"
)

// fill plans the open step. All preemption comes first, so no page is both
// taken and given up in one step.
func (b *Batcher) fill() {
	b.enforceQuota()
	prunes := b.leaveTrails()
	stalled := b.makeRoom(prunes)
	for _, s := range b.running {
		if s != stalled && prunes {
			b.prune(s)
		}
		if s != stalled && s != s.tenant.prefilling {
			b.schedule(s, 1)
		}
	}
	b.prefill(stalled)
	for _, failure := range b.failures {
		b.Cancel(failure.ID)
	}
	b.tenants.advance(b.open.rows)
}

// prefill gives the rows that are left to the tenants that have had the fewest. Once
// the one whose turn it is lacks room, no other may start a sequence, or small requests
// would starve large ones.
func (b *Batcher) prefill(stalled *sequence) {
	b.slots.full = false
	for _, t := range b.tenants.all {
		t.candidate, t.done = t.waiting.Front(), stalled != nil && t.prefilling == stalled
	}
	for admitting := stalled == nil; b.open.rows < b.limits.Rows; {
		t := b.tenants.next(admitting && len(b.running) < b.limits.Sequences)
		switch {
		case t == nil:
			return
		case t.prefilling == nil:
			admitting = b.admit(t)
		default:
			admitting = b.continuePrompt(t) && admitting
		}
	}
}

// continuePrompt gives a tenant its turn, and reports whether its prompt got in whole. An answer
// that selects pages is computed again a token at a time, so from there on it counts as decoding.
func (b *Batcher) continuePrompt(t *tenant) bool {
	b.tenants.take(t)
	s := t.prefilling
	if t.done = !b.schedule(s, b.limits.Rows) && b.picks(s, s.position()) == 0; !t.done {
		t.prefilling = nil
	}
	return !t.done
}

// schedule adds as many of a sequence's tokens as there are rows and pages for, up to
// a limit, and reports whether that was all of them.
func (b *Batcher) schedule(s *sequence, most int) bool {
	start, pending := s.position(), s.pending()
	count := b.cut(s, min(pending, most, b.limits.Rows-b.open.rows, b.allocator.Room(&s.table)))
	if count == 0 || b.allocator.Grow(&s.table, count) != nil {
		return false
	}
	chunk := Chunk{ID: s.id, Tokens: s.tokens[start : start+count], Exact: s.table.Exact, Cold: s.table.Cold, Sliding: s.table.Sliding, Adapter: s.slot}
	chunk.Start, chunk.Dropped = start-s.dropped, s.dropped
	if chunk.Picks = b.picks(s, start); chunk.Picks > 0 {
		chunk.Rule = s.Sparsity.Select.Rule
	}
	if s.ranks != nil {
		chunk.Ranks = s.ranks[start : start+count]
	}
	if s.Inputs != nil {
		chunk.Given, chunk.Shift = s.Inputs.cut(start, count)
	}
	chunk.Shift += int32(s.dropped)
	if count == pending && !s.PromptOnly {
		chunk.Sample, chunk.Sampling, chunk.History, chunk.Seed = true, s.Sampling, s.history, s.drawSeed()
	}
	b.open.add(s, &chunk)
	b.tenants.serve(s.tenant, count)
	return count == pending
}

// admit starts a tenant's first waiting sequence, unless that waits for another's pages,
// a slot or the quota. It reports whether more may start. The pools must have room for all
// its tokens, as starting on less would only feed the next preemption.
func (b *Batcher) admit(t *tenant) bool {
	s, hit := b.firstReady(t)
	if t.done = s == nil; t.done {
		return true
	}
	if s.pruned {
		hit.InUse = 0 // it will soon share none
	}
	t.done = b.overQuota(t, b.geometry.PagesOf(s.room())-hit.InUse)
	if b.slots.noteQuota(s, t.done); t.done || !b.takeSlot(s) {
		return true
	}
	for !b.allocator.Free().Covers(b.promised().Plus(b.geometry.Needs(s.room())).Minus(hit.Unevictable)) {
		if len(b.running) > 0 || !b.unpin() {
			s.leaveSlot()
			return false
		}
		hit = b.find(s)
	}
	b.start(s, hit)
	t.prefilling = s
	return b.continuePrompt(t)
}

// firstReady passes over the waiting sequences whose next pages an earlier one is computing,
// and those that cannot have a slot.
func (b *Batcher) firstReady(t *tenant) (*sequence, prefix.Hit) {
	for t.candidate != nil {
		s := t.candidate.Value.(*sequence)
		t.candidate = t.candidate.Next()
		if b.waitsForSlot(s) {
			continue
		}
		if hit := b.find(s); !b.follows(s, hit) {
			return s, hit
		}
	}
	return nil, prefix.Hit{}
}

func (b *Batcher) find(s *sequence) prefix.Hit {
	if b.cache == nil || !s.takesHits() {
		return prefix.Hit{}
	}
	return b.cache.Find(&s.trail, s.text())
}

func (b *Batcher) follows(s *sequence, hit prefix.Hit) bool {
	if b.cache == nil || !s.takesHits() {
		return false
	}
	for _, leader := range b.running {
		if leader.arrival < s.arrival && s.trail.Follow(&leader.trail, hit) {
			return true
		}
	}
	return false
}

// promised returns the pages that the prompts under way have yet to take.
func (b *Batcher) promised() (sum pages.Counts) {
	for _, s := range b.running {
		if s.pending() > 0 {
			sum = sum.Plus(b.geometry.Needs(s.room())).Minus(b.geometry.Held(s.table.Tokens()))
		}
	}
	return sum
}

func (b *Batcher) start(s *sequence, hit prefix.Hit) {
	s.tenant.waiting.Remove(s.queued)
	s.queued = nil
	b.slots.leave(s)
	if s.ranks != nil {
		s.ranks = slices.Grow(s.ranks, s.limit-len(s.ranks))
	}
	s.tokens = slices.Grow(s.tokens, s.limit-len(s.tokens))
	peak := s.Sparsity.Evict.Peak(len(s.Prompt), s.limit)
	if b.allocator.Presize(&s.table, peak); s.Sparsity.Evict.On() {
		s.candidates = slices.Grow(s.candidates[:0], b.geometry.PagesOf(peak))
	}
	s.charge(b.geometry.PagesOf(s.room()))
	if b.cache != nil {
		b.cache.Resume(&s.trail, &s.table, hit, s.public(s.limit))
	}
	if !s.started {
		s.started, s.cached = true, s.table.Tokens()
		s.history = newHistory(&s.Sampling, s.Prompt, s.limit-len(s.Prompt))
		if b.cache != nil && s.takesHits() {
			b.totals.PrefixQueries += int64(len(s.Prompt))
			b.totals.PrefixHits += int64(s.cached)
		}
	}
	place, _ := slices.BinarySearchFunc(b.running, s, func(x, y *sequence) int { return cmp.Compare(x.arrival, y.arrival) })
	b.running = slices.Insert(b.running, place, s)
}
