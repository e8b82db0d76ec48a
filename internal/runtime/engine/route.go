package engine

import (
	"hash/maphash"
	"math"
	"slices"
	"sync"

	"github.com/kerf/kerf/internal/runtime/batch"
)

const (
	// routeSlots is how many prefixes a router remembers, at most.
	routeSlots = 1 << 16
	// A replica that was sent a prefix before may have routeSlack requests more than the least loaded one, and an eighth.
	routeSlack = 2
)

// router picks a replica for each request. It remembers where prefixes went, and does not ask the caches,
// which belong to the replicas' loops. So a prefix that has been evicted only costs a poorer choice.
type router struct {
	// mu is held until a request has its places, so that a burst spreads out.
	mu         sync.Mutex
	seed       maphash.Seed
	pageTokens int
	// sent is empty without a prefix cache.
	sent []sentPrefix
}

type sentPrefix struct {
	key     uint64
	replica int
}

func newRouter(m *Model) *router {
	r := &router{seed: maphash.MakeSeed(), pageTokens: m.Plan.Geometry.PageTokens}
	if m.options.PrefixCache {
		r.sent = make([]sentPrefix, routeSlots)
	}
	return r
}

// keys names a prompt's first page, its first two, four and so on.
func (r *router) keys(request *batch.Request) (keys []uint64) {
	var hash maphash.Hash
	hash.SetSeed(r.seed)
	maphash.WriteComparable(&hash, [2]string{request.Tenant, request.Salt})
	for first, end := 0, r.pageTokens; end <= len(request.Prompt) && r.sent != nil; first, end = end, 2*end {
		for _, token := range request.Prompt[first:end] {
			maphash.WriteComparable(&hash, token)
		}
		keys = append(keys, hash.Sum64())
	}
	return keys
}

// pick takes the replica that last got the longest of the prefixes, if it is not too busy, and otherwise the least loaded.
func (r *router) pick(keys []uint64, loads []int) int {
	least := slices.Min(loads)
	chosen := slices.Index(loads, least)
	for _, key := range keys {
		if sent := r.sent[key%routeSlots]; sent.key == key && loads[sent.replica]-least <= routeSlack+least/8 {
			chosen = sent.replica
		}
	}
	for _, key := range keys {
		r.sent[key%routeSlots] = sentPrefix{key, chosen}
	}
	return chosen
}

// route returns the index of a replica, and a stream that has its places there.
func (s *Service) route(requests []batch.Request) (replica int, stream *Stream, err error) {
	// A lease that a request brings along is the first replica's.
	if r := s.router; r != nil && !slices.ContainsFunc(requests, func(r batch.Request) bool { return r.Adapter != nil }) {
		keys, loads := r.keys(&requests[0]), make([]int, len(s.replicas))
		r.mu.Lock()
		defer r.mu.Unlock()
		for i, other := range s.replicas {
			loads[i] = other.load()
		}
		replica = r.pick(keys, loads)
	}
	stream = newStream(s.replicas[replica], requests)
	return replica, stream, stream.service.takePlaces(stream.jobs)
}

// load counts the requests under way. A replica that has failed looks full.
func (s *Service) load() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		return math.MaxInt32
	}
	return s.tally.batcher.Running + s.tally.batcher.Waiting - s.tally.unscheduled + s.queue.taken
}
