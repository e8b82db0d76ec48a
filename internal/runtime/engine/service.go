package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
)

// The reasons, other than its own faults, for which a service refuses or ends a request.
var (
	ErrQueueFull = errors.New("too many requests are waiting")
	ErrDraining  = errors.New("the server is shutting down")
	ErrFailed    = errors.New("the engine has failed")
)

// DefaultMaxQueued is the default of ServiceOptions.MaxQueued.
const DefaultMaxQueued = 4096

// ServiceOptions bounds a service. Zero values are defaults.
type ServiceOptions struct {
	// MaxQueued is the most requests that wait for their first step, in each replica. A named tenant
	// may take half of the places that the others leave.
	MaxQueued int
}

// Service runs requests as they arrive. It is safe for concurrent use, and no
// method but Drain waits for a step.
type Service struct {
	engine       *Engine
	footprint    *footprint
	tokensByRank rankCounts
	// The first of the replicas stands for them all, and has a router if there are several.
	replicas []*Service
	router   *router
	// wake tells an idle loop that something below has changed, and done is closed when the loop ends.
	wake, done chan struct{}

	mu    sync.Mutex
	mail  mail
	queue fairQueue
	// nextID numbers requests for the batcher.
	nextID  int
	tally   tally
	failure error
}

// mail is what the loop takes between steps.
type mail struct {
	arrivals, cancels []*job
	// draining stops admission, and overdue ends what is still under way.
	draining, overdue bool
}

// Serve prepares the common steps, and hands the engine to a goroutine. Nothing but
// Close may then be called on the engine, which first ends the service.
func (e *Engine) Serve(options ServiceOptions) *Service {
	replicas := make([]*Service, len(e.replicas))
	var warming sync.WaitGroup
	for i, replica := range e.replicas {
		warming.Go(func() { replicas[i] = replica.serve(options) })
	}
	warming.Wait()
	s := replicas[0]
	if s.replicas = replicas; len(replicas) > 1 {
		s.router = newRouter(e.model)
	}
	return s
}

func (e *Engine) serve(options ServiceOptions) *Service {
	s := &Service{
		engine: e, footprint: e.model.footprint(), wake: make(chan struct{}, 1), done: make(chan struct{}),
		tokensByRank: e.model.newRankCounts(),
		queue:        fairQueue{places: cmp.Or(options.MaxQueued, DefaultMaxQueued), byTenant: map[string]int{}},
	}
	e.resources = append(e.resources, closer(s.stop))
	l := newLoop(s)
	if warmer, ok := e.backend.(backend.Warmer); ok {
		if err := warmer.Warm(); err != nil {
			l.finish(err)
			return s
		}
	}
	go func() { l.finish(l.run()) }()
	return s
}

type closer func()

func (c closer) Close() error {
	c()
	return nil
}

// Submit queues all requests or none. They belong to the first one's tenant, and their slices
// are read until they end. Cancelling ctx closes the stream. A request's own fault is a *RequestError.
func (s *Service) Submit(ctx context.Context, requests []batch.Request) (*Stream, error) {
	return s.SubmitUnder(ctx, requests, nil)
}

// SubmitUnder is Submit for requests whose adapter may take long to get. They have their
// places in the queue meanwhile. lease is told which replica they go to, and its reference is released.
func (s *Service) SubmitUnder(ctx context.Context, requests []batch.Request, lease func(replica int) (batch.Adapter, error)) (*Stream, error) {
	if err := cmp.Or(context.Cause(ctx), s.check(requests)); err != nil {
		return nil, err
	}
	replica, stream, err := s.route(requests)
	if err != nil {
		return nil, err
	}
	if err := stream.service.admit(stream.jobs, replica, lease); err != nil {
		stream.service.leavePlaces(stream.jobs)
		return nil, err
	}
	stream.follow(ctx)
	return stream, nil
}

func (s *Service) check(requests []batch.Request) error {
	if len(requests) == 0 {
		return &RequestError{Err: batch.ErrEmpty}
	}
	if most := s.queue.share(requests[0].Tenant, 0); len(requests) > most {
		return &RequestError{Index: most, Err: fmt.Errorf("%d sequences are asked for at once, and the queue takes %d", len(requests), most)}
	}
	for i := range requests {
		if err := cmp.Or(s.engine.model.checkRequest(&requests[i]), s.engine.batcher.Check(&requests[i])); err != nil {
			return &RequestError{Index: i, Err: err}
		}
	}
	return nil
}

// refusal needs the lock.
func (s *Service) refusal() error {
	if s.failure == nil && s.mail.draining {
		return ErrDraining
	}
	return s.failure
}

func (s *Service) takePlaces(jobs []job) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.refusal()
	if err == nil && !s.queue.enter(jobs[0].Tenant, len(jobs)) {
		return ErrQueueFull
	}
	return err
}

func (s *Service) leavePlaces(jobs []job) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range jobs {
		s.queue.leave(jobs[i].Tenant)
	}
}

func (s *Service) admit(jobs []job, replica int, lease func(int) (batch.Adapter, error)) error {
	if lease != nil {
		adapter, err := lease(replica)
		if err != nil {
			return err
		}
		defer adapter.Release()
		for i := range jobs {
			jobs[i].Adapter = adapter
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refusal(); err != nil {
		return err
	}
	for i := range jobs {
		jobs[i].id = s.nextID + i
		jobs[i].retain()
		s.mail.arrivals = append(s.mail.arrivals, &jobs[i])
	}
	s.nextID += len(jobs)
	ring(s.wake)
	return nil
}

// post changes the mail, and has the loop look at it.
func (s *Service) post(change func(*mail)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.mail)
	ring(s.wake)
}

// ring wakes the reader of a channel with room for one, now or when it next waits.
func ring(bell chan<- struct{}) {
	select {
	case bell <- struct{}{}:
	default:
	}
}

// Err is nil until a device fault or a panic ends a replica, and then wraps ErrFailed.
func (s *Service) Err() (err error) {
	for _, replica := range s.replicas {
		replica.mu.Lock()
		err = cmp.Or(err, replica.failure)
		replica.mu.Unlock()
	}
	return err
}

// Drain stops admission, and returns once all requests have ended. If ctx ends first, it
// fails the rest with ErrDraining, waits for the steps on the device, and returns ctx's error.
func (s *Service) Drain(ctx context.Context) (err error) {
	for _, replica := range s.replicas {
		replica.post(func(m *mail) { m.draining = true })
	}
	for _, replica := range s.replicas {
		select {
		case <-replica.done:
		case <-ctx.Done():
			replica.stop()
			err = ctx.Err()
		}
	}
	return err
}

func (s *Service) stop() {
	s.post(func(m *mail) { m.draining, m.overdue = true, true })
	<-s.done
}
