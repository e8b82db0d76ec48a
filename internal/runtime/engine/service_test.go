package engine

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu"
)

func serve(t *testing.T, options Options) *Service {
	t.Helper()
	return mustStart(t, options).Serve(ServiceOptions{})
}

func submit(t *testing.T, s *Service, requests ...batch.Request) *Stream {
	t.Helper()
	stream, err := s.Submit(t.Context(), requests)
	if err != nil {
		t.Fatal(err)
	}
	return stream
}

// readAll returns a stream's outputs, and nil for io.EOF.
func readAll(stream *Stream) (all []Output, err error) {
	for err == nil {
		var outputs []Output
		outputs, err = stream.Next()
		all = append(all, outputs...)
	}
	if errors.Is(err, io.EOF) {
		return all, nil
	}
	return all, err
}

func complete(t *testing.T, s *Service, requests ...batch.Request) []Output {
	t.Helper()
	all, err := readAll(submit(t, s, requests...))
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// answerOf returns one request's events, as they would be alone and with no prefix cache.
func answerOf(outputs []Output, index int) (events []batch.Event) {
	for _, o := range outputs {
		if o.ID == index {
			events = append(events, batch.Event{Sampled: o.Sampled, Finish: o.Finish})
		}
	}
	return events
}

func drain(t *testing.T, s *Service) ServiceStats {
	t.Helper()
	if err := errors.Join(s.Drain(t.Context()), s.Err()); err != nil {
		t.Fatal(err)
	}
	stats := s.Stats()
	if stats.Running+stats.Waiting+stats.PagesInUse != 0 || stats.CacheUsage != 0 || len(s.queue.byTenant) > 0 {
		t.Errorf("a drained service has %+v, and %v queued", stats, s.queue.byTenant)
	}
	return stats
}

// gatedCPU says when a step begins, and then does what it is sent.
type gatedCPU struct {
	backend.Backend
	began chan struct{}
	gate  chan func() error
}

// serveGated returns a service that is in the first step of a long request.
func serveGated(t *testing.T, options ServiceOptions) (*Service, *gatedCPU, *Stream) {
	t.Helper()
	g, engineOptions := &gatedCPU{began: make(chan struct{}, 1), gate: make(chan func() error)}, cpuOptions(t)
	engineOptions.NewCPU = func(config backend.Config) (_ backend.Backend, err error) {
		g.Backend, err = cpu.New(config, 1)
		return g, err
	}
	s := mustStart(t, engineOptions).Serve(options)
	stream := submit(t, s, request(20, 100))
	<-g.began
	return s, g, stream
}

func (g *gatedCPU) Step(step *batch.Step) ([]batch.Sampled, error) {
	ring(g.began)
	if do := <-g.gate; do != nil {
		if err := do(); err != nil {
			return nil, err
		}
	}
	return g.Backend.Step(step)
}

// pass lets a step run, and waits for the next to begin.
func (g *gatedCPU) pass() {
	g.gate <- nil
	<-g.began
}

func TestClientsThatComeAndGoChangeNoAnswer(t *testing.T) {
	for _, kv := range []string{"f16", "int8"} {
		options := cpuOptions(t)
		options.KV = kv
		requests := randomRequests(rand.New(rand.NewPCG(3, 0)), 120, 2)
		for i := range requests {
			requests[i].TopLogProbs, requests[i].Tenant = i%4, string(rune('a'+i/2%3))
		}
		want := generate(t, mustStart(t, options), requests...).Events
		options.KVMemory, options.PrefixCache = 12*4096, true
		s := serve(t, new(queuedCPU).options(options))
		var clients sync.WaitGroup
		for first := 0; first < len(requests); first += 2 {
			clients.Go(func() {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				stream, err := s.Submit(ctx, requests[first:first+2])
				if err != nil {
					t.Error(err)
					return
				}
				outputs, _ := stream.Next()
				outputs = slices.Clone(outputs)
				manner := first / 2 % 10
				if leave := []func(){cancel, stream.Close, func() { stream.Cancel(1) }}; manner < len(leave) {
					leave[manner]()
				}
				rest, err := readAll(stream)
				if err != nil && (manner > 1 || !errors.Is(err, context.Canceled)) || manner == 2 && answerOf(rest, 1) != nil {
					t.Errorf("client %d read %d more outputs, and %v", first, len(rest), err)
				}
				for i := range 2 {
					got, whole := answerOf(append(outputs, rest...), i), want[first+i]
					cut := manner < 2 || manner == 2 && i == 1
					same := func(a, b batch.Event) bool { return a.Sampled == b.Sampled && a.Finish == b.Finish }
					if len(got) > len(whole) || !cut && len(got) < len(whole) || !slices.EqualFunc(got, whole[:len(got)], same) {
						t.Errorf("%s: request %d gave %v, and alone %v", kv, first+i, got, whole)
					}
				}
			})
		}
		clients.Wait()
		if stats := drain(t, s); stats.Preemptions == 0 {
			t.Errorf("the workload is too easy: %+v", stats)
		}
	}
}

func TestAnUnreadStreamStallsNobodyAndStaysSmall(t *testing.T) {
	const tokens = 2000
	s := serve(t, (&stubBackend{free: 1 << 24}).options(t))
	unread := submit(t, s, request(3, tokens))
	complete(t, s, request(5, tokens))
	stats := drain(t, s)
	if held := 16*cap(unread.unread) + 8*cap(unread.draws.likely) + cap(unread.draws.tops); held > 40*tokens {
		t.Errorf("%d tokens hold %d bytes", tokens, held)
	}
	outputs, err := readAll(unread)
	if err != nil || len(outputs) != tokens || stats.GeneratedTokens != 2*tokens || stats.PromptTokens != 8 {
		t.Fatalf("%d outputs, %v and %+v", len(outputs), err, stats)
	}
	if first, last := outputs[0], outputs[tokens-1]; last.Finish != batch.Length || first.Scheduled.IsZero() || first.At.Before(first.Scheduled) || last.At.Before(first.At) {
		t.Errorf("the first output is %+v, and the last %+v", first, last)
	}
}

func TestServedDecodingAllocatesNothing(t *testing.T) {
	s, g, stream := serveGated(t, ServiceOptions{})
	defer close(g.gate)
	step := func() {
		g.pass()
		if outputs, err := stream.Next(); len(outputs) != 1 {
			t.Error(outputs, err)
		}
	}
	step()
	if allocations := testing.AllocsPerRun(40, step); allocations != 0 || s.Stats().Running != 1 {
		t.Errorf("a step allocates %g times", allocations)
	}
}

func TestOneTenantCannotFillTheQueue(t *testing.T) {
	s, g, running := serveGated(t, ServiceOptions{MaxQueued: 8})
	try := func(tenant string, count int) (*Stream, error) {
		r := request(4, 2)
		r.Tenant = tenant
		return s.Submit(t.Context(), slices.Repeat([]batch.Request{r}, count))
	}
	var streams []*Stream
	for i, tenant := range []string{"greedy", "second", "third", "fourth"} {
		before := len(streams)
		stream, err := try(tenant, 1)
		for ; err == nil; stream, err = try(tenant, 1) {
			streams = append(streams, stream)
		}
		if got := len(streams) - before; got != []int{4, 2, 1, 1}[i] || !errors.Is(err, ErrQueueFull) {
			t.Errorf("%s got %d places, and then %v", tenant, got, err)
		}
	}
	_, err := try("greedy", 5)
	if _, own := errors.AsType[*RequestError](err); !own {
		t.Errorf("what can never be admitted gave %v", err)
	}
	if stats := s.Stats(); stats.Running != 1 || stats.Waiting != 8 || stats.PagesInUse != 2 || stats.Resident["f16"].Device != 2*4096 ||
		stats.CacheUsage != 2/float64(stats.Pages) {
		t.Errorf("during a step: %+v", stats)
	}

	for _, stream := range append(streams[1:], running) {
		stream.Close()
	}
	g.pass()
	if stats := s.Stats(); stats.Running != 1 || stats.Waiting != 0 || stats.PagesInUse != 1 {
		t.Errorf("one step after the others left: %+v", stats)
	}
	if _, err := try("", 8); err != nil {
		t.Errorf("with no tenants, the whole queue should be open: %v", err)
	}
	close(g.gate)
	drain(t, s)
}

func TestABadRequestAdmitsNoneOfItsGroup(t *testing.T) {
	s := serve(t, (&stubBackend{free: 2 * 4096}).options(t))
	for _, bad := range []batch.Request{{}, request(30, 10), {Prompt: []int32{64}}, {Prompt: []int32{1}, Sampling: batch.Sampling{TopP: 2}}} {
		_, err := s.Submit(t.Context(), []batch.Request{request(3, 3), bad})
		if at, ok := errors.AsType[*RequestError](err); !ok || at.Index != 1 {
			t.Errorf("%+v gave %v", bad, err)
		}
	}
	if stats := drain(t, s); stats.PromptTokens != 0 {
		t.Errorf("something ran: %+v", stats)
	}
}

func TestAFaultFailsEveryRequest(t *testing.T) {
	for _, fault := range []func() error{func() error { return errPlanted }, func() error { panic(errPlanted) }} {
		s, g, running := serveGated(t, ServiceOptions{})
		g.pass()
		waiting := submit(t, s, request(3, 3))
		g.gate <- fault
		for tokens, stream := range []*Stream{waiting, running} {
			outputs, err := readAll(stream)
			if expectError(t, err, errPlanted.Error()); !errors.Is(err, ErrFailed) || len(outputs) != tokens {
				t.Errorf("%d outputs and %v", len(outputs), err)
			}
		}
		_, err := s.Submit(t.Context(), []batch.Request{request(3, 3)})
		if stats := s.Stats(); !errors.Is(err, ErrFailed) || !errors.Is(s.Err(), ErrFailed) || stats.Running+stats.Waiting != 0 {
			t.Errorf("afterwards: %v, %v and %+v", err, s.Err(), stats)
		}
	}
}

func TestDrainingFinishesOrCancels(t *testing.T) {
	for _, late := range []bool{false, true} {
		s, g, running := serveGated(t, ServiceOptions{})
		waiting := submit(t, s, request(3, 3))
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		if late {
			cancel()
		}
		drained := make(chan error)
		go func() { drained <- s.Drain(ctx) }()
		for asked := false; !asked; runtime.Gosched() {
			s.post(func(m *mail) { asked = m.draining && m.overdue == late })
		}
		if _, err := s.Submit(t.Context(), []batch.Request{request(3, 3)}); !errors.Is(err, ErrDraining) {
			t.Errorf("a new request gave %v", err)
		}
		close(g.gate)
		err := <-drained
		first, firstErr := readAll(running)
		second, secondErr := readAll(waiting)
		got, want := []any{err, firstErr, secondErr, len(first), len(second)}, []any{nil, nil, nil, 100, 3}
		if late {
			want = []any{context.Canceled, ErrDraining, ErrDraining, 1, 0}
		}
		if !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		drain(t, s)
	}
}

// A prompt that ends in an answer must score it as the draws did.
func TestPromptScoresMatchTheDraws(t *testing.T) {
	onBothDevices(t, func(t *testing.T, options Options) {
		t.Helper()
		options.KV, options.PrefixCache, options.Limits = "int8", true, batch.Limits{Rows: 16, Context: 128, Sequences: 3}
		tokens := 4
		if options.Device == CPU {
			options = new(queuedCPU).options(options)
			tokens, options.KVMemory = 70, 9*4096
		}
		s, r := serve(t, options), request(18, tokens)
		r.TopLogProbs, r.Temperature = 3, 2
		var want []batch.Sampled
		for _, o := range complete(t, s, r) {
			want, r.Prompt = append(want, o.Sampled), append(r.Prompt, o.Token)
		}
		r.ScorePrompt, r.MaxTokens = true, 2
		only := r
		only.PromptOnly = true
		counts := map[int]int{}
		for _, o := range complete(t, s, request(2, tokens), r, only, batch.Request{Prompt: []int32{1, 2}, PromptOnly: true}) {
			if counts[o.ID]++; o.ID >= 2 && (o.Token != NoToken || o.Finish == "") {
				t.Errorf("a prompt alone gave %+v", o.Event)
			}
			if scored := (o.ID == 1 || o.ID == 2) && counts[o.ID] == 1; !scored {
				if o.Prompt != nil {
					t.Errorf("output %d of request %d has scores", counts[o.ID], o.ID)
				}
				continue
			}
			if diff := cmp.Diff(want, o.Prompt[17:], nearOn(s)); diff != "" {
				t.Errorf("on %s, request %d: %s", s.engine.Device, o.ID, diff)
			}
		}
		if diff := cmp.Diff(map[int]int{0: tokens, 1: 2, 2: 1, 3: 1}, counts); diff != "" {
			t.Error(diff)
		}
		drain(t, s)
	})
}

func TestWarmingLeavesNothingToCaptureAndChangesNoResult(t *testing.T) {
	requests := []batch.Request{request(3, 5), request(21, 4), request(2, 2)}
	start := func() (*Engine, *spy) {
		options, device := simulated(t)
		options.KV, options.Limits = "vq4", batch.Limits{Rows: 16, Sequences: 3, Context: 64}
		return mustStart(t, options), device
	}
	cold, _ := start()
	want := generate(t, cold, requests...).Events
	e, device := start()
	s := e.Serve(ServiceOptions{})
	warmed, outputs := device.captures, complete(t, s, requests...)
	if drain(t, s); device.captures != warmed {
		t.Errorf("%d graphs were captured at the start, and %d later", warmed, device.captures-warmed)
	}
	got := map[int][]batch.Event{}
	for _, o := range outputs {
		got[o.ID] = append(got[o.ID], o.Event)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// BenchmarkService is the host's cost of a step for 256 streams that are read, on a device that takes no time.
func BenchmarkService(b *testing.B) {
	const streams, steps = 256, 1000
	stub := &stubBackend{free: 1 << 30}
	s := mustStart(b, stub.options(b)).Serve(ServiceOptions{})
	for b.Loop() {
		var readers sync.WaitGroup
		for range streams {
			stream, err := s.Submit(b.Context(), []batch.Request{request(1, steps)})
			if err != nil {
				b.Fatal(err)
			}
			readers.Go(func() {
				for err == nil {
					_, err = stream.Next()
				}
			})
		}
		readers.Wait()
	}
	b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*steps), "µs/step")
}
