package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/internal/runtime/ranks"
)

// ErrNotFinite reports logits that are NaN or infinite.
var ErrNotFinite = backend.ErrNotFinite

// ErrActivation ends a request whose adapter could not be put in a slot. Other requests go on.
var ErrActivation = errors.New("the adapter could not be activated")

// pipeline takes steps from the batcher to the back end, and their tokens back. Requests
// may be added to the batcher, or cancelled, between any two calls.
type pipeline struct {
	batcher *batch.Batcher
	queue   backend.Queue
	// depth is the most steps in the queue.
	depth int
	// afterStep is nil unless the engine is traced.
	afterStep func(step *batch.Step, held pages.Counts) error
	// ranks is nil unless a request may be auto.
	ranks *ranks.Scheduler

	queued int
	// refusal is why the step after the queued ones was not submitted. Their tokens come first.
	refusal error
	// began is when the device turned to the oldest step.
	began time.Time
}

// newPipeline keeps a step ahead if the back end can, and if ahead is set.
func newPipeline(batcher *batch.Batcher, b backend.Backend, ahead bool) *pipeline {
	if queue, ok := b.(backend.Queue); ok && ahead {
		return &pipeline{batcher: batcher, queue: queue, depth: batch.MaxPlanned}
	}
	return &pipeline{batcher: batcher, queue: &inTurn{backend: b}, depth: 1}
}

// inTurn is a queue of one step, which runs as it is submitted.
type inTurn struct {
	backend backend.Backend
	sampled []batch.Sampled
}

func (q *inTurn) Submit(step *batch.Step) (err error) {
	q.sampled, err = q.backend.Step(step)
	return err
}

func (q *inTurn) Collect() ([]batch.Sampled, error) { return q.sampled, nil }

// fill submits as many steps as it can, and reports whether there is one to collect.
func (p *pipeline) fill() (bool, error) {
	for more := true; more && p.hasRoom(); {
		more = p.submit() != nil
		if err := p.failure(); err != nil {
			return false, err
		}
	}
	return p.batcher.Planned() > 0, nil
}

// failure returns that of the first request which the last plan ended.
func (p *pipeline) failure() error {
	if failures := p.batcher.Failures(); len(failures) > 0 {
		return &RequestError{Index: failures[0].ID, Err: activationError(failures[0])}
	}
	return nil
}

func activationError(f batch.Failure) error { return fmt.Errorf("%w: %w", ErrActivation, f.Err) }

func (p *pipeline) hasRoom() bool { return p.refusal == nil && p.queued < p.depth }

// submit returns the step that it planned, if any.
func (p *pipeline) submit() *batch.Step {
	if p.refusal != nil {
		return nil
	}
	step := p.plan()
	if step != nil {
		p.send(step)
	}
	return step
}

// plan is the batcher's Next, with the ladder that is now in force.
func (p *pipeline) plan() *batch.Step {
	if p.ranks != nil {
		p.batcher.SetLadder(p.ranks.Ladder())
	}
	return p.batcher.Next()
}

// rest tells the rank scheduler that there has been no step to run since the last one.
func (p *pipeline) rest() {
	if p.ranks != nil {
		now := time.Now()
		p.ranks.Rest(now.Sub(p.began))
		p.began = now
	}
}

// send submits the step that the batcher has just planned.
func (p *pipeline) send(step *batch.Step) {
	if p.queued == 0 {
		p.began = time.Now()
	}
	if p.refusal = p.queue.Submit(step); p.refusal == nil {
		p.queued++
	}
}

// collect waits for the oldest step. After an error, call clear.
func (p *pipeline) collect(stats *Stats) ([]batch.Event, error) {
	if p.queued == 0 {
		return nil, p.refusal
	}
	p.queued--
	sampled, err := p.queue.Collect()
	if err != nil {
		return nil, err
	}
	if err := p.account(stats); err != nil {
		return nil, err
	}
	events, err := p.batcher.Commit(sampled)
	stats.Tokens += len(events)
	return events, err
}

// account counts the oldest step, less any rows that it ran past a request's end.
func (p *pipeline) account(stats *Stats) error {
	now := time.Now()
	took := now.Sub(p.began)
	p.began = now
	if p.ranks != nil && p.ranks.Budgeted() {
		if decodes, highestAuto := p.batcher.OldestLoad(); decodes {
			p.ranks.Observe(took, highestAuto)
		}
	}
	step, held := p.batcher.Oldest()
	if len(step.Chunks) == 0 {
		return nil
	}
	work := &stats.Decode
	for i := range step.Chunks {
		if c := &step.Chunks[i]; len(c.Tokens) > 1 || !c.Sample {
			work = &stats.Prefill
		}
	}
	work.Rows += step.Rows()
	work.Time += took
	if p.afterStep == nil {
		return nil
	}
	return p.afterStep(step, held)
}

// clear waits for the queued steps, and drops them and every request.
func (p *pipeline) clear() {
	for ; p.queued > 0; p.queued-- {
		_, _ = p.queue.Collect() // a device that failed says so again at its next call
	}
	p.refusal = nil
	p.batcher.Clear()
}
