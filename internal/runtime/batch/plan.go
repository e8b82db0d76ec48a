package batch

import (
	"errors"
	"fmt"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// MaxPlanned is the most steps that wait for their results: one that runs, and the next.
const MaxPlanned = 2

// plan is a step that waits for its result.
type plan struct {
	step Step
	// sequences has that of each chunk.
	sequences   []*sequence
	rows, draws int
	held        pages.Counts
	// ladder is for its draws, and so is the next step's Ladder.
	ladder Ladder
}

func newPlan(chunks int) plan {
	return plan{step: Step{Prunes: make([]Prune, 0, chunks), Chunks: make([]Chunk, 0, chunks)}, sequences: make([]*sequence, 0, chunks)}
}

func (p *plan) reset() {
	*p = plan{step: Step{Prunes: p.step.Prunes[:0], Chunks: p.step.Chunks[:0]}, sequences: p.sequences[:0]}
}

func (p *plan) add(s *sequence, chunk *Chunk) {
	p.step.Chunks, p.sequences = append(p.step.Chunks, *chunk), append(p.sequences, s)
	p.rows += len(chunk.Tokens)
	if chunk.Sample {
		p.draws++
	}
}

// movePast does all that follows from the latest step whatever it draws. Pages can go
// to other sequences at once, because the device ends that step before it starts another.
// So planning ahead gives the same steps as waiting does, until a stop token is drawn.
// The step before is committed by now, so the tokens of every page that this one fills are known.
func (b *Batcher) movePast() {
	p := b.open
	if b.open = nil; p == nil {
		return
	}
	b.dropPruned(p)
	draw := 0
	for i, s := range p.sequences {
		if p.step.Chunks[i].Sample {
			s.expect(draw)
			draw++
		}
		if s.ended {
			continue
		}
		if b.cache != nil {
			b.cache.Publish(&s.trail, &s.table, s.text())
		}
		b.allocator.Trim(&s.table)
		s.charge(b.geometry.PagesOf(s.room()))
		if len(s.tokens) == s.limit && (!s.PromptOnly || s.pending() == 0) {
			b.retire(s)
		}
	}
}

// Planned returns the number of steps that wait for Commit.
func (b *Batcher) Planned() int { return b.planned }

// Oldest returns the step that Commit takes next, and the pages held while it ran. It
// leaves out the chunks of requests that have ended since, and is good for counting only.
func (b *Batcher) Oldest() (*Step, pages.Counts) {
	p := &b.plans[b.oldest]
	b.useful.Chunks = b.useful.Chunks[:0]
	for i, s := range p.sequences {
		if !s.ended {
			b.useful.Chunks = append(b.useful.Chunks, p.step.Chunks[i])
		}
	}
	return &b.useful, p.held
}

// Commit takes the result of the oldest planned step, a token for each chunk that
// samples. Those of requests that have ended since are dropped, and one that is not
// Finite is its request's last. The events are valid until the next Commit.
func (b *Batcher) Commit(sampled []Sampled) ([]Event, error) {
	p := &b.plans[b.oldest]
	switch {
	case b.planned == 0:
		return nil, errors.New("no step waits for a result")
	case len(sampled) != p.draws:
		return nil, fmt.Errorf("the step asked for %d tokens, and the device drew %d", p.draws, len(sampled))
	case p == b.open:
		b.movePast()
	}
	b.oldest, b.planned = (b.oldest+1)%MaxPlanned, b.planned-1
	b.events = b.events[:0]
	for i, s := range p.sequences {
		chunk := &p.step.Chunks[i]
		end := chunk.Position() + len(chunk.Tokens)
		if chunk.Sample {
			b.deliver(s, end, &sampled[0], &p.ladder)
			sampled = sampled[1:]
		} else if s.PromptOnly && end == s.limit && !s.ended {
			b.end(s)
		}
	}
	return b.events, nil
}

func (b *Batcher) deliver(s *sequence, position int, drawn *Sampled, ladder *Ladder) {
	if s.ended {
		return
	}
	finish := s.accept(position, drawn, ladder)
	b.events = append(b.events, Event{ID: s.id, Sampled: *drawn, Finish: finish, CachedTokens: s.cached})
	if s.ranks != nil {
		b.events[len(b.events)-1].Rank = int(s.ranks[position-1])
	}
	if !drawn.Finite() {
		b.discard(s)
	} else if finish != "" {
		b.end(s)
	}
}
