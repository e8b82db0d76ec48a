package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

var errPlanted = errors.New("a planted failure")

// queuedCPU is the CPU, whose results do not depend on the batch, behind a queue.
type queuedCPU struct {
	backend.Backend
	last    []batch.Sampled
	results [][]batch.Sampled
	// log has an s for each step submitted and a c for each collected. The call
	// that would make it failAt long fails.
	log    string
	failAt int
}

func (q *queuedCPU) options(options Options) Options {
	options.NewCPU = func(config backend.Config) (_ backend.Backend, err error) {
		q.Backend, err = cpu.New(config, 1)
		return q, err
	}
	return options
}

func (q *queuedCPU) ReserveHost(slots pages.Counts) error {
	return q.Backend.(backend.Spiller).ReserveHost(slots)
}

func (q *queuedCPU) PrepareAdapter(a *model.Adapter) (backend.PreparedAdapter, error) {
	return q.Backend.(backend.Adaptable).PrepareAdapter(a)
}

func (q *queuedCPU) note(call string) error {
	if q.log += call; len(q.log) == q.failAt {
		return errPlanted
	}
	return nil
}

func (q *queuedCPU) Submit(step *batch.Step) error {
	if err := q.note("s"); err != nil {
		return err
	}
	known := batch.Step{Spills: step.Spills, Restores: step.Restores, Chunks: slices.Clone(step.Chunks)}
	for i := range known.Chunks {
		c := &known.Chunks[i]
		if end := len(c.Ranks) - 1; end >= 0 && c.Ranks[end] == batch.AutoRank {
			c.Ranks = append(c.Ranks[:end:end], step.Ladder.Pick(q.last[-1-c.Tokens[end]].Entropy))
		}
		if end := len(c.Tokens) - 1; c.Tokens[end] < 0 {
			c.Tokens = append(c.Tokens[:end:end], q.last[-1-c.Tokens[end]].Token)
		}
	}
	sampled, err := q.Step(&known)
	q.last = slices.Clone(sampled)
	q.results = append(q.results, q.last)
	return err
}

func (q *queuedCPU) Collect() ([]batch.Sampled, error) {
	oldest := q.results[0]
	q.results = q.results[1:]
	return oldest, q.note("c")
}

func cpuOptions(t *testing.T) Options {
	return Options{Model: configOnly(t, "tiny", 64), Device: CPU, Threads: 1, RandomWeights: true, Limits: batch.Limits{Rows: 24}}
}

// record is all that a run shows but its times.
type record struct {
	Events map[int][]batch.Event
	Stats  Stats
	Trace  []StepTrace
}

func mustStart(t testing.TB, options Options, requests ...batch.Request) *Engine {
	t.Helper()
	e, err := start(t, options, requests...)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func generate(t *testing.T, e *Engine, requests ...batch.Request) (r record) {
	t.Helper()
	r.Events = map[int][]batch.Event{}
	e.Trace(func(step StepTrace) error {
		r.Trace = append(r.Trace, step)
		return nil
	})
	stats, err := e.Generate(t.Context(), requests, func(event batch.Event) error {
		r.Events[event.ID] = append(r.Events[event.ID], event)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	r.Stats = stats
	r.Stats.Prefill.Time, r.Stats.Decode.Time = 0, 0
	return r
}

func randomRequests(random *rand.Rand, count, stops int) (requests []batch.Request) {
	for range count {
		r := request(1+random.IntN(40), 1+random.IntN(30))
		r.Temperature, r.Seed = float32(2*random.IntN(2)), random.Uint64()
		for range stops {
			r.Stop = append(r.Stop, random.Int32N(64))
		}
		requests = append(requests, r)
	}
	return requests
}

func TestLookingAheadChangesNoOutput(t *testing.T) {
	options, preemptions, stopped := cpuOptions(t), 0, 0
	for seed := range uint64(24) {
		random, stops := rand.New(rand.NewPCG(seed, 0)), 4*int(seed%2)
		requests := randomRequests(random, 7, stops)
		options.KV, options.KVMemory = []string{"f16", "int8"}[random.IntN(2)], int64(6+random.IntN(6))*4096
		want := generate(t, mustStart(t, options, requests...), requests...)
		got := generate(t, mustStart(t, new(queuedCPU).options(options), requests...), requests...)
		if stops > 0 {
			// A sequence that stops gives up its place a step later, so the steps may differ.
			got.Trace, got.Stats = want.Trace, Stats{Tokens: got.Stats.Tokens}
			want.Stats = Stats{Tokens: want.Stats.Tokens}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("seed %d: %s", seed, diff)
		}
		preemptions += got.Stats.Preemptions
		for _, events := range got.Events {
			if events[len(events)-1].Finish == batch.Stopped {
				stopped++
			}
		}
	}
	if preemptions < 5 || stopped < 20 {
		t.Errorf("the workloads are too easy: %d preemptions, %d stops", preemptions, stopped)
	}
}

func TestATokenIsDeliveredWhileTheNextStepRuns(t *testing.T) {
	q, r := &queuedCPU{}, request(3, 4)
	r.Temperature = 5
	e := mustStart(t, q.options(cpuOptions(t)))
	run := func() (tokens []int32, stats Stats, err error) {
		q.log = ""
		stats, err = e.Generate(t.Context(), []batch.Request{r}, func(event batch.Event) error {
			tokens = append(tokens, event.Token)
			return q.note("!")
		})
		return tokens, stats, err
	}
	const whole = "ssc!sc!sc!c!"
	all, _, err := run()
	if err != nil || q.log != whole {
		t.Fatalf("the calls were %s, and gave %v", q.log, err)
	}

	// The tokens of all earlier steps come before an error, and the next run starts clean.
	for i, delivered := range []int{0, 1, 0, 1, 2, 1, 2, 3, 2, 3, 3, 4} {
		q.failAt = i + 1
		if tokens, _, err := run(); !errors.Is(err, errPlanted) || !slices.Equal(tokens, all[:delivered]) || len(q.results) > 0 {
			t.Errorf("failing at %s gave %v and %v, with %d steps left", whole[:i+1], tokens, err, len(q.results))
		}
	}

	q.failAt, r.Stop = 0, all[1:2]
	if tokens, stats, err := run(); err != nil || !slices.Equal(tokens, all[:2]) || q.log != "ssc!sc!c" || stats.Decode.Rows != 1 {
		t.Errorf("a stop token gave %v, %+v and %v after %s", tokens, stats, err, q.log)
	}
	if trace := generate(t, e, r).Trace; len(trace) != 2 {
		t.Errorf("two steps were traced as %+v", trace)
	}
}

func TestTheSimulatedGPUGivesTheSameInEveryMode(t *testing.T) {
	for seed := range uint64(2) {
		requests := randomRequests(rand.New(rand.NewPCG(seed, 1)), 4, 0)
		for i := range requests {
			requests[i].MaxTokens, requests[i].Frequency, requests[i].TopK = 2+i, float32(i%2), 4*(i/2)
		}
		var want record
		captures := map[backend.Graphs]int{}
		for _, graphs := range []backend.Graphs{backend.NoGraphs, backend.DecodeGraphs, backend.FullGraphs} {
			options, device := simulated(t)
			options.KV, options.Graphs, options.Limits = "vq4", graphs, batch.Limits{Rows: 16, Sequences: 3}
			e := mustStart(t, options, requests...)
			if graphs == backend.NoGraphs {
				e.pipeline.depth = 1
				want, e.pipeline.depth = generate(t, e, requests...), batch.MaxPlanned
			}
			if diff := cmp.Diff(want, generate(t, e, requests...)); diff != "" {
				t.Errorf("seed %d, --graphs %s: %s", seed, graphs, diff)
			}
			captures[graphs] = device.captures
			if graphs == backend.FullGraphs && device.replays != len(want.Trace) {
				t.Errorf("%d of %d steps were replayed", device.replays, len(want.Trace))
			}
		}
		if none, decode := captures[backend.NoGraphs], captures[backend.DecodeGraphs]; none > 0 || decode == 0 || captures[backend.FullGraphs] <= decode {
			t.Errorf("graphs captured: %v", captures)
		}
	}
}

func TestDecodingAllocatesNothing(t *testing.T) {
	gpu, device := simulated(t)
	device.idle = true
	for _, options := range []Options{cpuOptions(t), gpu} {
		options.KV, options.Limits = "vq4", batch.Limits{Context: 256, Sequences: 4}
		e := mustStart(t, options)
		// What a request costs is the same at both lengths. The longer fills pages, and cools some.
		allocations := func(tokens int) float64 {
			requests := []batch.Request{request(5, tokens), request(9, tokens), request(2, tokens)}
			return testing.AllocsPerRun(3, func() {
				if stats, err := e.Generate(t.Context(), requests, func(batch.Event) error { return nil }); err != nil || stats.Tokens != 3*tokens {
					panic(fmt.Sprint(stats, err))
				}
			})
		}
		if short, long := allocations(40), allocations(200); long != short {
			t.Errorf("on %s, 40 steps allocate %g times and 200 steps %g", e.Device, short, long)
		}
	}
}

// spy counts graphs. The simulator allocates as it runs, so an idle spy runs nothing, and reads zeros.
type spy struct {
	kernel.Device
	idle              bool
	captures, replays int
}

func (s *spy) Write(dst kernel.Ptr, src []byte) error {
	if s.idle {
		return nil
	}
	return s.Device.Write(dst, src)
}

func (s *spy) Load(k *kernel.Kernel, image []byte) (kernel.Function, error) {
	if s.idle {
		return idleFunction{}, nil
	}
	return s.Device.Load(k, image)
}

func (s *spy) NewReader(bytes int) (kernel.Reader, error) {
	if s.idle {
		return make(zeros, bytes), nil
	}
	return s.Device.NewReader(bytes)
}

func (s *spy) Capture(record func() error) (kernel.Graph, error) {
	s.captures++
	g, err := s.Device.Capture(record)
	return spyGraph{g, s}, err
}

type spyGraph struct {
	kernel.Graph
	spy *spy
}

func (g spyGraph) Launch() error {
	g.spy.replays++
	return g.Graph.Launch()
}

type idleFunction struct{}

func (idleFunction) Launch(kernel.Grid, []uint64) error { return nil }

type zeros []byte

func (zeros) Start(kernel.Ptr, int) error { return nil }
func (z zeros) Wait() ([]byte, error)     { return z, nil }
