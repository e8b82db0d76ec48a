package engine

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/adapter"
	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu"
	"github.com/kerf/kerf/runtime/kernel"
)

func spread(options Options, tensor, data int) Options {
	options.Parallel = Parallel{Tensor: tensor, Data: data}
	return options
}

func TestParallelEnginesGiveOneEnginesTokens(t *testing.T) {
	folder := writeAdapter(t, 1, 4)
	tokens := func(tensor, data int) [][]int32 {
		e := mustStart(t, spread(withSlots(cpuOptions(t), 1), tensor, data))
		lease := load(t, e, "a", folder)
		requests := []batch.Request{request(30, 6), using(lease, request(5, 6)), using(lease, request(9, 6)), request(2, 6), request(17, 6)}
		all := make([][]int32, len(requests))
		stats, err := e.Generate(t.Context(), requests, func(event batch.Event) error {
			all[event.ID] = append(all[event.ID], event.Token)
			return nil
		})
		if err != nil || stats.Tokens != 30 || stats.PromptTokens != 63 {
			t.Fatalf("%d × %d ranks give %+v and %v", tensor, data, stats, err)
		}
		return all
	}
	want := tokens(1, 1)
	for _, sizes := range [][2]int{{2, 1}, {1, 3}, {2, 2}} {
		if diff := cmp.Diff(want, tokens(sizes[0], sizes[1])); diff != "" {
			t.Errorf("%v: %s", sizes, diff)
		}
	}
}

func TestRanksOnOneGPUShareItsMemoryAndKeepAStepAhead(t *testing.T) {
	options, _ := simulated(t)
	options.KV = "int8"
	want := answerOf(complete(t, serve(t, options), request(5, 4)), 0)
	options.OpenGPU = func() (kernel.Device, error) {
		other, _ := simulated(t)
		return other.OpenGPU()
	}
	options.Parallel = Parallel{Tensor: 2, GPUs: []int{0, 0}}
	e := mustStart(t, options)
	if free, err := e.freeBytes(); err != nil || 2*free != e.backend.Memory().FreeBytes || e.pipeline.depth != batch.MaxPlanned {
		t.Errorf("the pools may take %d of %d bytes, at depth %d: %v", free, e.backend.Memory().FreeBytes, e.pipeline.depth, err)
	}
	got := answerOf(complete(t, e.Serve(ServiceOptions{}), request(5, 4)), 0)
	if !slices.EqualFunc(got, want, func(a, b batch.Event) bool { return a.Token == b.Token }) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// heldCPU waits at each step until its gate is closed, and fails if it is to.
type heldCPU struct {
	*cpu.Backend
	gate  chan struct{}
	fails *atomic.Bool
}

func (h heldCPU) Step(step *batch.Step) ([]batch.Sampled, error) {
	if <-h.gate; h.fails.Swap(false) {
		return nil, errors.New("on fire")
	}
	return h.Backend.Step(step)
}

func twoHeldReplicas(t *testing.T) (*Engine, *Service, heldCPU) {
	options, held := spread(withSlots(cpuOptions(t), 1), 1, 2), heldCPU{gate: make(chan struct{}), fails: &atomic.Bool{}}
	options.PrefixCache = true
	options.NewCPU = func(config backend.Config) (backend.Backend, error) {
		b, err := cpu.New(config, 1)
		return heldCPU{b, held.gate, held.fails}, err
	}
	e := mustStart(t, options)
	return e, e.Serve(ServiceOptions{}), held
}

func TestRequestsSpreadOutAndReturnToTheirPrefixes(t *testing.T) {
	_, s, held := twoHeldReplicas(t)
	first, second := submit(t, s, request(40, 2)), submit(t, s, request(41, 2))
	if stats := s.Stats(); first.service == second.service || stats.Running+stats.Waiting != 2 {
		t.Errorf("two requests went to one replica, or are not both in %+v", stats)
	}
	close(held.gate)
	for _, stream := range []*Stream{first, second} {
		if _, err := readAll(stream); err != nil {
			t.Fatal(err)
		}
	}
	for _, length := range []int{41, 40} {
		if cached := complete(t, s, request(length, 2))[0].CachedTokens; cached != 32 {
			t.Errorf("a prompt of %d tokens found %d cached", length, cached)
		}
	}
	if stats := drain(t, s); stats.GeneratedTokens != 8 || stats.PrefixHits != 64 {
		t.Errorf("the replicas sum to %+v", stats)
	}
	if _, err := s.Submit(t.Context(), []batch.Request{request(41, 2)}); !errors.Is(err, ErrDraining) {
		t.Errorf("after a drain, got %v", err)
	}
}

func TestAPrefixDoesNotHoldRequestsToABusyReplica(t *testing.T) {
	r, keys := &router{sent: make([]sentPrefix, routeSlots)}, []uint64{5}
	got := []int{r.pick(keys, []int{1, 0}), r.pick(keys, []int{0, routeSlack}), r.pick(keys, []int{0, routeSlack + 1})}
	if !slices.Equal(got, []int{1, 1, 0}) {
		t.Errorf("got replicas %v", got)
	}
}

func TestAFailedReplicaShowsAndGetsNoMoreRequests(t *testing.T) {
	_, s, held := twoHeldReplicas(t)
	held.fails.Store(true)
	close(held.gate)
	if _, err := readAll(submit(t, s, request(40, 2))); !errors.Is(err, ErrFailed) || !errors.Is(s.Err(), ErrFailed) {
		t.Errorf("the request has %v, and the service %v", err, s.Err())
	}
	if outputs := complete(t, s, request(40, 2)); len(outputs) != 2 {
		t.Errorf("the other replica gave %v", outputs)
	}
}

func TestAdaptersComeAndGoInAllReplicas(t *testing.T) {
	e, s, held := twoHeldReplicas(t)
	if err := errors.Join(e.Adapters.Add("a", adapter.Folder{Path: writeAdapter(t, 1, 4)}), e.Adapters.Pin(t.Context(), "a")); err != nil {
		t.Fatal(err)
	}
	var streams []*Stream
	for want := range 2 {
		stream, err := s.SubmitUnder(t.Context(), []batch.Request{request(5, 4)}, func(replica int) (batch.Adapter, error) {
			if info, _ := e.Adapters.Replica(replica).Get("a"); replica != want || !info.Pinned {
				t.Errorf("request %d goes to replica %d, which has %+v", want, replica, info)
			}
			return e.Adapters.Replica(replica).Use(t.Context(), "a")
		})
		if err != nil {
			t.Fatal(err)
		}
		streams = append(streams, stream)
	}
	close(held.gate)
	first, err := readAll(streams[0])
	second, other := readAll(streams[1])
	if diff := cmp.Diff(answerOf(first, 0), answerOf(second, 0)); errors.Join(err, other) != nil || diff != "" {
		t.Errorf("the replicas differ: %v, %v, %s", err, other, diff)
	}
	if err := e.Adapters.Remove("a"); err != nil || len(e.Adapters.Replica(1).List()) > 0 {
		t.Errorf("after a removal, got %v and %v", err, e.Adapters.Replica(1).List())
	}
}

func TestBadParallelOptionsShowBeforeAnyWeights(t *testing.T) {
	for want, parallel := range map[string]Parallel{
		"their product at most 64":        {Tensor: 16, Data: 8},
		"must divide the model's 2 query": {Tensor: 3},
		"lists 1 GPUs, and needs 4":       {Tensor: 2, Data: 2, GPUs: []int{0}},
		"this one has none":               {Experts: true},
		"replicas of --data-parallel":     {Data: 2, Experts: true},
	} {
		_, err := Open(t.Context(), Options{Model: configOnly(t, "tiny", 64), Parallel: parallel})
		expectError(t, err, want)
	}
}
