package prefix

import "container/heap"

// class is the first thing that eviction asks of a page.
type class uint8

const (
	// spare is a young page in no snapshot. It stays only while nothing else wants its room.
	spare class = iota
	// once is a page of one request.
	once
	// reused is a page of several, or of a conversation that has come back before.
	reused
	classes
)

// rank orders pages for eviction. No page ranks above that of its node's parent, so leaves go first.
type rank struct {
	score int64
	depth int32
	class class
}

func (r rank) before(other rank) bool {
	return r.score < other.score || r.score == other.score && r.depth > other.depth
}

// queue holds the evictable ones among some places, which are pages or host slots.
type queue struct {
	// nodes has the node of each place that is cached, evictable or not.
	nodes []int32
	ranks []rank
	// index has each place's index in its heap.
	index []int32
	heaps [classes]ranking
}

func newQueue(places int) *queue {
	q := &queue{nodes: nones(places), ranks: make([]rank, places), index: nones(places)}
	for i := range q.heaps {
		q.heaps[i] = ranking{q, make([]int32, 0, places)}
	}
	return q
}

func (q *queue) len() int { return q.heaps[spare].Len() + q.heaps[once].Len() + q.heaps[reused].Len() }

func (q *queue) has(place int32) bool { return q.index[place] != none }

func (q *queue) push(place int32, r rank) {
	h := &q.heaps[r.class]
	q.ranks[place], q.index[place], h.places = r, int32(h.Len()), append(h.places, place)
	heap.Fix(h, h.Len()-1)
}

// remove takes a place out, if it is in.
func (q *queue) remove(place int32) {
	if q.has(place) {
		heap.Remove(&q.heaps[q.ranks[place].class], int(q.index[place]))
	}
}

// protected is the share of the evictable places that reused pages can hold against all others.
const protected = 2.0 / 3

// victim returns the place to evict, or none. After the spare ones that is the lowest
// in rank, but reused pages are safe while they are no more than the protected share.
func (q *queue) victim() int32 {
	single, shared := q.heaps[once].places, q.heaps[reused].places
	switch {
	case q.heaps[spare].Len() > 0:
		return q.heaps[spare].places[0]
	case len(single) == 0 && len(shared) == 0:
		return none
	case len(single) == 0,
		float64(len(shared)) > protected*float64(q.len()) && q.ranks[shared[0]].before(q.ranks[single[0]]):
		return shared[0]
	}
	return single[0]
}

// ranking is a heap of one class. No place passes through Push or Pop, which would allocate.
type ranking struct {
	*queue
	places []int32
}

func (h *ranking) Len() int { return len(h.places) }

func (h *ranking) Less(i, j int) bool { return h.ranks[h.places[i]].before(h.ranks[h.places[j]]) }

func (h *ranking) Swap(i, j int) {
	h.places[i], h.places[j] = h.places[j], h.places[i]
	h.index[h.places[i]], h.index[h.places[j]] = int32(i), int32(j)
}

func (h *ranking) Push(any) { panic("prefix: use queue.push") }

func (h *ranking) Pop() any {
	last := len(h.places) - 1
	h.index[h.places[last]], h.places = none, h.places[:last]
	return nil
}
