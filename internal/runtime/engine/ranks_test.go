package engine

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/cpu"
	"github.com/kerf/kerf/internal/runtime/ranks"
)

// rankedOptions is cpuOptions with trains, and with thresholds among that model's entropies.
func rankedOptions(t *testing.T) Options {
	t.Helper()
	options := cpuOptions(t)
	path := filepath.Join(options.Model, "config.json")
	config, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	config = append(config[:len(config)-1], `, "kerf": {"version": 1, "ranks": [1, 2, 4, 8, 16], "trains": {
		"model.layers.0.self_attn.v_proj": {"in": [8, 8], "out": [8, 8], "replaces": true}}}}`...)
	if err := os.WriteFile(path, config, 0o600); err != nil {
		t.Fatal(err)
	}
	options.Ranks.Thresholds = []float32{3.6, 3.75}
	return options
}

func atRank(rank int, r batch.Request) batch.Request {
	r.Rank, r.Temperature = rank, 2
	return r
}

func ranksOf(outputs []Output, index int) (all []int) {
	for _, o := range outputs {
		if o.ID == index {
			all = append(all, o.Rank)
		}
	}
	return all
}

func TestEachRowHasTheRankThatTheEntropyBeforeItPicks(t *testing.T) {
	options := rankedOptions(t)
	events := generate(t, mustStart(t, options), atRank(batch.AutoRank, request(5, 60)), request(5, 9), atRank(3, request(5, 9))).Events
	want, seen := 8, map[int]bool{}
	for i, event := range events[0] {
		if seen[event.Rank] = true; event.Rank != want {
			t.Fatalf("token %d is drawn at rank %d, want %d", i, event.Rank, want)
		}
		below, _ := slices.BinarySearch(options.Ranks.Thresholds, event.Entropy)
		want = []int{4, 8, 16}[below]
	}
	if len(seen) != 3 {
		t.Errorf("the ranks are only %v", seen)
	}
	for id, want := range map[int]int{1: 16, 2: 3} {
		if slices.ContainsFunc(events[id], func(e batch.Event) bool { return e.Rank != want }) {
			t.Errorf("request %d is not at rank %d throughout", id, want)
		}
	}
}

func TestServingChangesNoRankAndNoAdaptersAnswer(t *testing.T) {
	for _, kv := range []string{"f16", "int8"} {
		options, folders := rankedOptions(t), []string{"", writeAdapter(t, 1, 2), writeAdapter(t, 2, 4), writeAdapter(t, 3, 3)}
		options.KV, options.Ranks.Rank = kv, batch.AutoRank
		random := rand.New(rand.NewPCG(5, 0))
		requests := slices.Repeat(randomRequests(random, 6, 1), 8)
		want := make([][]batch.Event, len(requests))
		for a, folder := range folders {
			options.Adapter = folder
			alone := mustStart(t, options)
			for i := a; i < len(requests); i += len(folders) {
				requests[i].Rank, requests[i].MaxTokens, requests[i].Stop = []int{0, 0, 8, 5}[random.IntN(4)], 10+random.IntN(50), requests[i].Stop[:i%3/2]
				want[i] = generate(t, alone, requests[i]).Events[0]
			}
		}

		options.Adapter, options.KVMemory, options.PrefixCache, options.HostCache = "", 9*4096, true, 1<<20
		e := mustStart(t, new(queuedCPU).options(withSlots(options, 2)))
		for a := 1; a < len(folders); a++ {
			lease := load(t, e, fmt.Sprint(a), folders[a])
			for i := a; i < len(requests); i += len(folders) {
				requests[i].Adapter = lease
			}
		}
		s := e.Serve(ServiceOptions{})
		outputs, counts := complete(t, s, requests...), map[int]int64{1: 0, 2: 0}
		for _, o := range outputs {
			w := want[o.ID][0]
			if want[o.ID] = want[o.ID][1:]; o.Token != w.Token || o.LogProb != w.LogProb || o.Rank != w.Rank || o.Finish != w.Finish {
				t.Fatalf("%s: request %d has %+v, and alone %+v", kv, o.ID, o.Event, w)
			}
			counts[o.Rank]++
		}
		stats := drain(t, s)
		if len(slices.Concat(want...)) > 0 || !maps.Equal(stats.TokensByRank, counts) || stats.Preemptions == 0 || stats.PrefixHits == 0 || stats.Restores == 0 {
			t.Errorf("%s: %d tokens are missing; the ranks were %v, and the totals are %+v", kv, len(slices.Concat(want...)), counts, stats)
		}
	}
}

type headroom int

func (h headroom) Headroom() (int, error) { return int(h), nil }
func (headroom) Close() error             { return nil }

func TestHeatLowersOnlyAutoAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := rankedOptions(t)
		options.OpenThermometer = func() (ranks.Thermometer, error) { return headroom(5), nil }
		s := serve(t, options)
		synctest.Wait()
		outputs := complete(t, s, atRank(batch.AutoRank, request(5, 3)), request(5, 3))
		if got := fmt.Sprint(ranksOf(outputs, 0), ranksOf(outputs, 1), s.Stats().Hot); got != "[8 2 2] [16 16 16] true" {
			t.Errorf("the ranks and the heat are %s", got)
		}
	})
}

// slowCPU takes a millisecond of a test's own clock for each row.
type slowCPU struct {
	queuedCPU
	rows []int
}

func (q *slowCPU) Submit(step *batch.Step) error {
	q.rows = append(q.rows, step.Rows())
	return q.queuedCPU.Submit(step)
}

func (q *slowCPU) Collect() ([]batch.Sampled, error) {
	time.Sleep(time.Duration(q.rows[0]) * time.Millisecond)
	q.rows = q.rows[1:]
	return q.queuedCPU.Collect()
}

func TestTheBudgetFollowsDecodeStepsAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options, q := rankedOptions(t), new(slowCPU)
		options.Ranks.LatencyBudget = time.Millisecond
		options.NewCPU = func(config backend.Config) (_ backend.Backend, err error) {
			q.Backend, err = cpu.New(config, 1)
			return q, err
		}
		s, auto := serve(t, options), atRank(batch.AutoRank, request(5, 30))
		usual := ranksOf(complete(t, s, auto), 0)
		if got := ranksOf(complete(t, s, auto, request(400, 1)), 0); !slices.Equal(got, usual) || s.Stats().RankPressure != 0 {
			t.Errorf("beside a long prompt the ranks are %v, and alone %v", got, usual)
		}
		outputs := complete(t, s, auto, atRank(16, auto))
		if got := ranksOf(outputs, 0); slices.Max(got[20:]) != 4 || slices.Max(usual[20:]) == 4 || slices.Min(ranksOf(outputs, 1)) != 16 || s.Stats().RankPressure == 0 {
			t.Errorf("over the budget, the ranks are %v and %v", got, ranksOf(outputs, 1))
		}
		time.Sleep(time.Second)
		if got := ranksOf(complete(t, s, auto), 0); !slices.Equal(got, usual) {
			t.Errorf("after a rest the ranks are %v, and at first %v", got, usual)
		}
	})
}

func TestRanksThatCannotBeObeyedAreRefused(t *testing.T) {
	plain, ranked := cpuOptions(t), rankedOptions(t)
	if _, err := start(t, plain, atRank(4, request(3, 1))); !errors.Is(err, batch.ErrNoTrains) {
		t.Errorf("a request's rank with no trains gave %v", err)
	}
	plain.Ranks.Rank = batch.AutoRank
	_, err := Open(t.Context(), plain)
	expectError(t, err, "--rank is given, and the model has no tensor trains")
	_, err = serve(t, ranked).Submit(t.Context(), []batch.Request{atRank(17, request(3, 1))})
	expectError(t, err, "the rank is 17; it must be auto, or from 1 to 16")
	ranked.Ranks.LatencyBudget = time.Second
	_, err = start(t, ranked, request(3, 1))
	expectError(t, err, "add --rank auto")
}

func TestDecodingWithRanksAndAdaptersAllocatesNothing(t *testing.T) {
	options := withSlots(rankedOptions(t), 1)
	options.Ranks.Rank, options.Ranks.LatencyBudget, options.Limits.Context = batch.AutoRank, time.Microsecond, 128
	e := mustStart(t, options)
	first, second := load(t, e, "first", writeAdapter(t, 1, 2)), load(t, e, "second", writeAdapter(t, 2, 4))
	allocations := func(tokens int) float64 {
		// The second waits for the slot in half of the steps.
		requests := []batch.Request{using(first, request(5, tokens)), using(second, request(5, tokens)), request(2, tokens)}
		return testing.AllocsPerRun(3, func() {
			if _, err := e.Generate(t.Context(), requests, func(batch.Event) error { return nil }); err != nil {
				t.Error(err)
			}
		})
	}
	if short, long := allocations(30), allocations(100); long != short {
		t.Errorf("30 tokens allocate %g times, and 100 tokens %g", short, long)
	}
}
