package batch

import (
	"cmp"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// sparsityOr returns the request's own, or else the one given.
func (r *Request) sparsityOr(other *pages.Sparsity) *pages.Sparsity { return cmp.Or(r.Sparsity, other) }

// CheckSparsity refuses a request's own, if it does not suit the plan's.
func (r *Request) CheckSparsity(g pages.Geometry, plan *pages.Sparsity) error {
	if r.Sparsity == nil {
		return nil
	}
	return plan.Admits(g, r.Sparsity)
}

// Peak returns the most tokens that the request has pages for, if nothing stops it.
// The last token of a sequence is never fed back.
func (r *Request) Peak(context int, plan *pages.Sparsity) int {
	return r.sparsityOr(plan).Evict.Peak(len(r.Prompt), max(len(r.Prompt), r.Longest(context)-1))
}

// position is that of the next token to be planned.
func (s *sequence) position() int { return s.table.Tokens() + s.dropped }

// room returns the most tokens that the sequence has pages for until all that it has are computed.
func (s *sequence) room() int {
	return s.Sparsity.Evict.Peak(len(s.Prompt)-s.dropped, len(s.tokens)-s.dropped)
}

// picks returns the Picks of the token at a position.
func (b *Batcher) picks(s *sequence, position int) int {
	if position < len(s.Prompt) {
		return 0
	}
	return s.Sparsity.Picks(b.geometry, position)
}

// cut shortens a chunk of an answer that is computed again, so that each token sees what it saw the first time.
func (b *Batcher) cut(s *sequence, count int) int {
	start := s.position()
	if evict := s.Sparsity.Evict; evict.On() {
		return min(count, evict.Next(b.geometry, len(s.Prompt), s.dropped, start)-start)
	}
	for position := max(start, len(s.Prompt)); s.Sparsity.Select.On() && position < start+count; position++ {
		if b.picks(s, position) > 0 {
			return max(1, position-start)
		}
	}
	return count
}

// pruning is a sequence's Old pages, first to end-1, and how many are to take their place. It is zero if none is due.
type pruning struct{ first, end, kept int }

func (b *Batcher) pruningDue(s *sequence) pruning {
	evict, position, size := s.Sparsity.Evict, s.position(), b.geometry.PageTokens
	if !evict.On() || evict.Next(b.geometry, len(s.Prompt), s.dropped, position) != position {
		return pruning{}
	}
	first, end := s.Sparsity.Old(b.geometry, s.table.Tokens())
	return pruning{first, end, end - first - (s.table.Tokens()-evict.Tokens)/size}
}

// rewritten returns the pages whose places a sequence's due pruning fills.
func (b *Batcher) rewritten(s *sequence) []int32 {
	p := b.pruningDue(s)
	return s.table.Of(b.geometry.Coldest())[p.first:][:p.kept]
}

// demand returns the pages that a sequence takes for one more token.
func (b *Batcher) demand(s *sequence) pages.Counts {
	demand := b.geometry.Growth(s.table.Tokens())
	*demand.Of(b.geometry.Coldest()) += b.allocator.Unowned(b.rewritten(s))
	return demand
}

// leaveTrails has the sequences that are due to be pruned part from the prefix cache, and reports whether any are.
func (b *Batcher) leaveTrails() (due bool) {
	for i := 0; i < len(b.running) && b.options.Sparsity.Evict.On(); i++ {
		if s := b.running[i]; b.pruningDue(s).kept > 0 {
			if due = true; b.cache != nil {
				b.cache.Leave(&s.trail)
			}
		}
	}
	return due
}

// disown has the prefix cache forget pages that due prunings can then rewrite, and reports whether there were any.
// So a sequence that runs alone needs no fresh page.
func (b *Batcher) disown() (found bool) {
	for i := 0; i < len(b.running) && b.cache != nil && !found; i++ {
		for _, page := range b.rewritten(b.running[i]) {
			found = b.cache.Disown(b.geometry.Coldest(), page) || found
		}
	}
	return found
}

// prune plans a sequence's pruning, if one is due. The pages that it frees are
// released after the step, since a Restore or a Prune of this one could get them otherwise.
func (b *Batcher) prune(s *sequence) {
	p := b.pruningDue(s)
	if p.kept == 0 {
		return
	}
	prune := Prune{Position: s.position(), Rule: s.Sparsity.Evict.Rule}
	if s.Inputs != nil {
		prune.Position += int(s.Inputs.shift)
	}
	s.candidates = append(s.candidates[:0], s.table.Of(b.geometry.Coldest())[p.first:p.end]...)
	prune.From, prune.To = s.candidates, b.allocator.Prune(&s.table, p.first, p.end, p.kept)
	s.dropped += (len(prune.From) - len(prune.To)) * b.geometry.PageTokens
	s.pruned = true
	s.charge(b.geometry.PagesOf(s.room()))
	b.open.step.Prunes = append(b.open.step.Prunes, prune)
}

func (b *Batcher) dropPruned(p *plan) {
	for i := range p.step.Prunes {
		b.allocator.Drop(p.step.Prunes[i].From, p.step.Prunes[i].To)
	}
}
