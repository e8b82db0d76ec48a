package engine

import (
	"fmt"
	"time"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
)

// loop is the goroutine that owns a service's engine. It never holds the service's
// lock while it takes a stream's.
type loop struct {
	*Engine
	service *Service
	// jobs has those that the batcher does, and unscheduled counts the ones that were in no step yet.
	jobs        map[int]*job
	unscheduled int
	mail        mail
	tally       tally
	// leaving has the tenant of each job that has left the queue since the last publish.
	leaving []string
	prompts promptReader
	// answers is what the last step gave.
	answers []answer
}

// answer is an event of a job, or the job's own failure.
type answer struct {
	job   *job
	event *batch.Event
	err   error
}

// promptEnd is the one event of a PromptOnly request.
var promptEnd = batch.Event{Sampled: batch.Sampled{Token: NoToken}, Finish: batch.Length}

func newLoop(s *Service) *loop {
	l := &loop{Engine: s.engine, service: s, jobs: map[int]*job{}}
	l.prompts = promptReader{backend: l.backend, vocab: l.model.Config.Shape.Vocab}
	l.publish()
	return l
}

// run returns nil once the service has drained.
func (l *loop) run() (err error) {
	defer backend.Recover("the engine", &err)
	for {
		if l.readMail(); l.mail.overdue {
			l.pipeline.clear()
			return nil
		}
		if l.fill(); l.batcher.Planned() > 0 {
			if err := l.collect(); err != nil {
				return err
			}
			continue
		}
		if l.publish(); l.mail.draining && len(l.jobs) == 0 {
			return nil
		}
		<-l.service.wake
		l.pipeline.rest()
	}
}

func (l *loop) readMail() {
	s := l.service
	clear(l.mail.arrivals)
	clear(l.mail.cancels)
	s.mu.Lock()
	l.mail, s.mail.arrivals, s.mail.cancels = s.mail, l.mail.arrivals[:0], l.mail.cancels[:0]
	s.mu.Unlock()

	for _, j := range l.mail.arrivals {
		l.jobs[j.id] = j
		l.unscheduled++
		if err := l.batcher.Add(j.id, j.Request); err != nil {
			j.stream.fail(&RequestError{Index: j.index, Err: err})
		}
	}
	for _, j := range l.mail.cancels {
		l.drop(j)
	}
}

// drop takes a job out of the batcher, if it is still there.
func (l *loop) drop(j *job) {
	if l.jobs[j.id] == nil {
		return
	}
	if j.scheduled.IsZero() {
		l.leaveQueue(j)
	}
	l.batcher.Cancel(j.id)
	l.forget(j)
}

// forget lets go of a job that the batcher no longer has.
func (l *loop) forget(j *job) {
	delete(l.jobs, j.id)
	j.release()
}

// discard drops all jobs of a stream that is to fail, as they may share its spoilt pages.
func (l *loop) discard(stream *Stream) {
	for i := range stream.jobs {
		j := &stream.jobs[i]
		l.batcher.Discard(j.id, &j.Request)
		l.drop(j)
	}
}

func (l *loop) leaveQueue(j *job) {
	l.unscheduled--
	l.leaving = append(l.leaving, j.Tenant)
}

// fill submits steps while there is room. None may follow one whose logits are still to be read.
func (l *loop) fill() {
	for l.pipeline.hasRoom() && !l.prompts.waiting() {
		step := l.pipeline.plan()
		if l.failInactive(); step == nil {
			return
		}
		l.note(step)
		l.publish()
		l.pipeline.send(step)
	}
}

// failInactive fails the streams whose adapters could not be activated. Their cancels
// come by mail, which also has the loop plan again.
func (l *loop) failInactive() {
	for _, failure := range l.batcher.Failures() {
		l.jobs[failure.ID].stream.fail(activationError(failure))
	}
}

// note finds the jobs that start in a step, and the rows of prompts that are to be read.
func (l *loop) note(step *batch.Step) {
	row := 0
	for i := range step.Chunks {
		c := &step.Chunks[i]
		j := l.jobs[c.ID]
		if j.scheduled.IsZero() {
			j.scheduled = time.Now()
			l.leaveQueue(j)
		}
		if (j.ScorePrompt || j.PromptOnly) && !j.answered {
			l.prompts.expect(j, row, c)
		}
		row += len(c.Tokens)
	}
}

// collect waits for the oldest step, and hands its tokens over. The counts go first, so
// that whoever has read an output finds it counted.
func (l *loop) collect() error {
	events, err := l.pipeline.collect(&Stats{})
	if err != nil {
		return err
	}
	now := time.Now()
	if l.batcher.Planned() == 0 {
		if err := l.readPrompts(); err != nil {
			return err
		}
	}
	for i := range events {
		if j := l.jobs[events[i].ID]; j != nil {
			l.answer(j, &events[i], backend.CheckDraw(&events[i].Sampled, l.prompts.vocab))
		}
	}
	l.publish()
	l.handOver(now)
	return nil
}

func (l *loop) readPrompts() error {
	for _, rows := range l.prompts.take() {
		j := rows.job
		if l.jobs[j.id] == nil {
			continue
		}
		finite, err := l.prompts.read(rows)
		switch {
		case err != nil:
			return err
		case !finite:
			l.answer(j, nil, ErrNotFinite)
		case j.PromptOnly && rows.end == len(j.Prompt):
			l.answer(j, &promptEnd, nil)
		}
	}
	return nil
}

// answer does the books for an event or a failure, which handOver then delivers.
func (l *loop) answer(j *job, event *batch.Event, err error) {
	l.answers = append(l.answers, answer{j, event, err})
	if err != nil {
		l.discard(j.stream)
		return
	}
	if !j.answered {
		j.answered, j.cached = true, event.CachedTokens
		l.tally.promptTokens += int64(len(j.Prompt))
	}
	if !j.PromptOnly {
		l.tally.generatedTokens++
	}
	if event.Rank != 0 {
		l.service.tokensByRank[event.Rank].Add(1)
	}
	if event.Finish != "" {
		l.forget(j)
	}
}

func (l *loop) handOver(at time.Time) {
	for _, a := range l.answers {
		if a.err != nil {
			a.job.stream.fail(a.err)
		} else {
			a.job.stream.push(a.job, a.event, at)
		}
	}
	clear(l.answers)
	l.answers = l.answers[:0]
}

// publish shows the counts to other goroutines, and frees the queue's places.
func (l *loop) publish() {
	l.tally.batcher, l.tally.unscheduled = l.batcher.Stats(), l.unscheduled
	if scheduler := l.pipeline.ranks; scheduler != nil {
		l.tally.rankPressure = scheduler.Pressure()
	}
	s := l.service
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tally = l.tally
	for _, tenant := range l.leaving {
		s.queue.leave(tenant)
	}
	l.leaving = l.leaving[:0]
}

// finish fails what is left. After a fault it leaves the device alone, and the batcher but for its slots.
func (l *loop) finish(fault error) {
	s, cause := l.service, ErrDraining
	if fault == nil {
		l.publish()
	}
	s.mu.Lock()
	if fault != nil {
		s.failure = fmt.Errorf("%w: %w", ErrFailed, fault)
		cause = s.failure
	}
	left := append(s.mail.arrivals, l.mail.arrivals...) //nolint:gocritic // the mail gives its list up
	s.mail.arrivals, s.queue.taken, s.queue.byTenant = nil, 0, nil
	s.tally.batcher.Running, s.tally.batcher.Waiting, s.tally.unscheduled = 0, 0, 0
	s.mu.Unlock()
	for _, j := range l.jobs {
		left = append(left, j)
	}
	for _, a := range l.answers {
		left = append(left, a.job)
	}
	l.batcher.LeaveSlots()
	for _, j := range left {
		j.release()
		j.stream.fail(cause)
	}
	close(s.done)
}
