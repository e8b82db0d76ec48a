package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

// pageBytes is the size of the tiny model's exact pages.
const pageBytes = 16 * 2 * 64 * 2

// errand is a request, less the brace that closes it, and the answer that it has on an idle server.
type errand struct {
	path, fields string
	want         []wireChoice
}

func newErrand(s *site, random *rand.Rand) errand {
	text := strings.Repeat([]string{"The ", "Some ", "é☃"}[random.IntN(3)], 1+random.IntN(16)) + fmt.Sprint(random.Uint32())
	e := errand{path: textPath, fields: fmt.Sprintf(`{"prompt": %q, "logprobs": 1, "echo": %t`, text, random.IntN(8) == 0)}
	if random.IntN(2) == 0 {
		e = errand{path: chatPath, fields: fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}]`, text)}
	}
	e.fields += fmt.Sprintf(`, "max_tokens": %d, "n": %d, "seed": %d, "temperature": %d, "frequency_penalty": %d, "stop": ["q", "z"]`,
		1+random.IntN(40), 1+random.IntN(5)/4, random.Uint32(), random.IntN(2), random.IntN(2))
	e.want = s.post(e.path, "%s}", e.fields).Choices
	return e
}

func (e *errand) run(ctx context.Context, s *site, stream bool) (reply wire, err error) {
	if stream {
		events, err := s.open(ctx, e.path, e.fields+`, "stream": true}`)
		if err != nil {
			return reply, err
		}
		return events.rest()
	}
	response, err := s.send(ctx, http.MethodPost, e.path, e.fields+"}")
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	return reply, json.NewDecoder(response.Body).Decode(&reply)
}

// abandon leaves once the request is sent, or once a stream has that many events.
func (e *errand) abandon(ctx context.Context, s *site, events int) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	if events == 0 {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { leave() }})
		if _, err := e.run(ctx, s, false); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
	stream, err := s.open(ctx, e.path, e.fields+`, "stream": true, "max_tokens": 100, "ignore_eos": true, "stop": null}`)
	if err != nil {
		return err
	}
	defer stream.Close()
	for i := 1; i < events && err == nil; i++ {
		_, err = stream.next()
	}
	return err
}

// crowd sends requests 64 at a time and abandons a fifth. The others must get their usual answers.
func crowd(t *testing.T, s *site, errands []errand, count int) {
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(64)
	for i := range count {
		group.Go(func() error {
			e := &errands[i%len(errands)]
			if i%5 == 0 {
				return e.abandon(ctx, s, i/5%6)
			}
			reply, err := e.run(ctx, s, i%2 == 0)
			expectEqual(t, e.fields, reply, wire{Model: s.Names[0], Choices: e.want, Usage: reply.Usage})
			return err
		})
	}
	must(t, group.Wait())
	s.awaitIdle()
}

// settle closes the connections, waits for their goroutines to end, and returns the live heap.
func settle(s *site, goroutines int) int64 {
	await(s.t, "the requests' goroutines to end", func() bool {
		s.client.CloseIdleConnections()
		return runtime.NumGoroutine() <= goroutines
	})
	runtime.GC()
	runtime.GC() // the second empties the sync.Pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAThousandRequestsOnASmallPoolLeaveNothingBehind(t *testing.T) {
	s := start(t, func(set *setup) { set.engine.KVMemory, set.engine.Limits.Sequences = 40*pageBytes, 64 })
	s.log.off = true
	random, errands := rand.New(rand.NewPCG(3, 4)), make([]errand, 101)
	for i := range errands {
		errands[i] = newErrand(s, random)
	}
	// The count has the few goroutines of one open connection, and a leak would have hundreds.
	goroutines := runtime.NumGoroutine()
	crowd(t, s, errands, 200)
	before := settle(s, goroutines)
	crowd(t, s, errands, 1000)
	grown := settle(s, goroutines) - before
	stats := s.Service.Stats()
	t.Logf("the heap grew by %d bytes; %+v", grown, stats)
	if grown > 256<<10 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	if stats.Preemptions == 0 || stats.PrefixHits == 0 {
		t.Errorf("the load caused no preemption or no prefix hit: %+v", stats)
	}
	if _, scraped := s.call(http.MethodGet, "/metrics", ""); !strings.Contains(scraped, `finished_reason="error",model_name="org/tiny"} 0`) ||
		strings.Contains(scraped, `finished_reason="abort",model_name="org/tiny"} 0`) {
		t.Errorf("the metrics count errors, or no aborts:\n%s", scraped)
	}
	runtime.KeepAlive(errands)
}
