package engine

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/kerf/kerf/internal/runtime/batch"
)

// maxOutputs bounds what one Next unpacks for a reader that has fallen behind.
const maxOutputs = 1024

// NoToken is the token of a PromptOnly request's one Output.
const NoToken = -1

// Output is a token of a stream. Its ID is the index of its request.
type Output struct {
	batch.Event
	// At is when the token was drawn, and Scheduled when its request's first step began.
	At, Scheduled time.Time
	// Prompt comes with a ScorePrompt request's first output, and scores tokens 1 and on.
	Prompt []batch.Sampled
}

// Stream is the outputs of the requests of one Submit. One goroutine at a time may
// call Next, and any may call Cancel and Close.
type Stream struct {
	service *Service
	jobs    []job
	ready   chan struct{}
	outputs []Output

	mu sync.Mutex
	// unread and its draws hold the outputs in a few words each.
	unread []packedOutput
	draws  draws
	// open counts the requests that may yet add outputs.
	open int
	// err follows the unread outputs.
	err      error
	unfollow func() bool
}

// job is a request of a stream.
type job struct {
	batch.Request
	stream    *Stream
	index, id int

	// The loop writes these before the first output, and never after.
	scheduled time.Time
	scores    draws
	cached    int
	answered  bool
	// retains says that the job holds a reference to its adapter.
	retains bool

	// The stream's lock guards these. A dropped job's unread outputs are skipped.
	ended, dropped, read bool
}

func (j *job) retain() {
	if j.retains = j.Adapter != nil; j.retains {
		j.Adapter.Retain()
	}
}

func (j *job) release() {
	if j.retains {
		j.retains = false
		j.Adapter.Release()
	}
}

type packedOutput struct {
	// after is the time since the request was scheduled.
	after time.Duration
	index int32
	// finish is an index into finishes.
	finish uint8
	rank   uint16
}

var finishes = []batch.Reason{"", batch.Stopped, batch.Length}

// draws is a queue of batch.Sampled without their unused alternatives.
type draws struct {
	likely []batch.Likely
	tops   []uint8
}

func (d *draws) push(drawn *batch.Sampled) {
	d.likely = append(append(d.likely, batch.Likely{Token: drawn.Token, LogProb: drawn.LogProb}), drawn.Top.List()...)
	d.tops = append(d.tops, uint8(drawn.Top.Count))
}

// take moves the oldest draws to where into says.
func (d *draws) take(count int, into func(i int) *batch.Sampled) {
	used := 0
	for i, tops := range d.tops[:count] {
		drawn, first := into(i), d.likely[used]
		drawn.Token, drawn.LogProb, drawn.Top.Count = first.Token, first.LogProb, int(tops)
		used += 1 + copy(drawn.Top.List(), d.likely[used+1:])
	}
	d.likely, d.tops = without(d.likely, used), without(d.tops, count)
}

// without drops a queue's first elements. One that empties keeps its room.
func without[T any](queue []T, count int) []T {
	if count == len(queue) {
		return queue[:0]
	}
	return queue[count:]
}

func newStream(service *Service, requests []batch.Request) *Stream {
	s := &Stream{service: service, jobs: make([]job, len(requests)), ready: make(chan struct{}, 1), open: len(requests)}
	for i := range requests {
		s.jobs[i] = job{Request: requests[i], stream: s, index: i}
		s.jobs[i].Tenant = requests[0].Tenant
	}
	return s
}

// follow closes the stream if ctx ends while any request is under way.
func (s *Stream) follow(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open > 0 {
		s.unfollow = context.AfterFunc(ctx, func() { s.close(context.Cause(ctx)) })
	}
}

// Next waits for outputs and returns those that are ready, up to 1,024. The slice is valid
// until the next call. After the last comes io.EOF, or why the stream was cut short: its
// context's error, ErrNotFinite, ErrActivation, ErrDraining or ErrFailed.
func (s *Stream) Next() ([]Output, error) {
	for {
		if outputs, err := s.poll(); len(outputs) > 0 || err != nil {
			return outputs, err
		}
		<-s.ready
	}
}

func (s *Stream) poll() ([]Output, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.unread) > 0 {
		if s.unpack(min(len(s.unread), maxOutputs)); len(s.outputs) > 0 {
			return s.outputs, nil
		}
	}
	if s.err == nil && s.open == 0 {
		return nil, io.EOF
	}
	return nil, s.err
}

func (s *Stream) unpack(count int) {
	s.outputs = slices.Grow(s.outputs[:0], count)[:count]
	for i, packed := range s.unread[:count] {
		j := &s.jobs[packed.index]
		s.outputs[i] = Output{
			Event: batch.Event{ID: j.index, Finish: finishes[packed.finish], CachedTokens: j.cached, Rank: int(packed.rank)},
			At:    j.scheduled.Add(packed.after), Scheduled: j.scheduled,
		}
		if j.ScorePrompt && !j.read {
			prompt := make([]batch.Sampled, len(j.scores.tops))
			j.scores.take(len(prompt), func(i int) *batch.Sampled { return &prompt[i] })
			s.outputs[i].Prompt = prompt
		}
		j.read = true
	}
	s.unread = without(s.unread, count)
	s.draws.take(count, func(i int) *batch.Sampled { return &s.outputs[i].Sampled })
	s.outputs = slices.DeleteFunc(s.outputs, func(o Output) bool { return s.jobs[o.ID].dropped })
}

// push adds an output. It never waits for the reader.
func (s *Stream) push(j *job, event *batch.Event, at time.Time) {
	s.mu.Lock()
	if !j.ended {
		s.unread = append(s.unread, packedOutput{at.Sub(j.scheduled), int32(j.index), uint8(slices.Index(finishes, event.Finish)), uint16(event.Rank)})
		s.draws.push(&event.Sampled)
		if event.Finish != "" {
			s.end(j)
		}
	}
	s.mu.Unlock()
	ring(s.ready)
}

func (s *Stream) end(j *job) {
	j.ended = true
	if s.open--; s.open == 0 && s.unfollow != nil {
		s.unfollow()
	}
}

// abandon ends a job, and has the loop free its pages.
func (s *Stream) abandon(j *job) {
	if !j.ended {
		s.end(j)
		s.service.post(func(m *mail) { m.cancels = append(m.cancels, j) })
	}
}

// Cancel ends one request. No later Next returns any of its outputs.
func (s *Stream) Cancel(index int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.jobs[index].dropped = true
	s.abandon(&s.jobs[index])
	ring(s.ready)
}

// Close ends all requests and drops their outputs. Their pages are free for the next step that is planned.
func (s *Stream) Close() { s.close(context.Canceled) }

func (s *Stream) close(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open > 0 || len(s.unread) > 0 {
		s.cut(cause)
	}
	s.unread, s.draws = nil, draws{}
}

// fail ends all requests. The error follows the outputs that they have given.
func (s *Stream) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open > 0 {
		s.cut(err)
	}
}

func (s *Stream) cut(err error) {
	if s.err == nil {
		s.err = err
	}
	for i := range s.jobs {
		s.abandon(&s.jobs[i])
	}
	ring(s.ready)
}
