package prefix

import (
	"container/list"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// turn is a request: its tokens, of which those after the prompt are the answer.
type turn struct {
	tokens []int32
	prompt int
	flood  bool
}

// chatTrace has 64 conversations open at any time, and picks among them at random. Each starts
// with one of 8 system prompts, and ends after a turn with odds of 1 in 5. Before each turn,
// flood says how many one-off prompts arrive.
func chatTrace(turns int, flood func(turn int) int) (trace []turn) {
	random := rand.New(rand.NewPCG(3, 4))
	text := func(least, most int) []int32 {
		tokens := make([]int32, least+random.IntN(most-least))
		for i := range tokens {
			tokens[i] = random.Int32N(50000)
		}
		return tokens
	}
	systems, open := make([][]int32, 8), make([][]int32, 64)
	for i := range systems {
		systems[i] = text(256, 1024)
	}
	for i := range turns {
		chat := &open[random.IntN(len(open))]
		if *chat == nil || random.IntN(5) == 0 || len(*chat) > 6000 {
			*chat = systems[random.IntN(len(systems))]
		}
		prompt := slices.Concat(*chat, text(20, 200))
		*chat = slices.Concat(prompt, text(50, 400))
		trace = append(trace, turn{tokens: *chat, prompt: len(prompt)})
		for range flood(i) {
			tokens := make([]int32, 1024)
			tokens[0] = int32(50000 + len(trace))
			trace = append(trace, turn{tokens: tokens, prompt: len(tokens) - 1, flood: true})
		}
	}
	return trace
}

// hitRate returns the share of the conversations' prompt tokens that serve finds cached.
func hitRate(trace []turn, serve func(turn) (cached int)) float64 {
	var hits, all int
	for _, t := range trace {
		if cached := serve(t); !t.flood {
			hits, all = hits+cached, all+t.prompt
		}
	}
	return float64(hits) / float64(all)
}

// plainLRU holds size pages of 16 tokens. A request renews its pages from the last to the
// first, so that a parent outlasts its children.
func plainLRU(size int) func(turn) int {
	var order list.List
	byHash := map[uint64]*list.Element{}
	return func(t turn) (cached int) {
		hashes, hash := make([]uint64, 0, len(t.tokens)/16), uint64(0)
		for i, token := range t.tokens {
			if hash = (hash^hash>>29)*0x9e3779b97f4a7c15 + uint64(token) + 1; i%16 == 15 {
				hashes = append(hashes, hash)
			}
		}
		for cached+16 < t.prompt && byHash[hashes[cached/16]] != nil {
			cached += 16
		}
		for _, hash := range slices.Backward(hashes) {
			if e := byHash[hash]; e != nil {
				order.Remove(e)
			}
			byHash[hash] = order.PushFront(hash)
		}
		for order.Len() > size {
			delete(byHash, order.Remove(order.Back()).(uint64))
		}
		return cached
	}
}

func kerf(size int) func(turn) int {
	s := newServer(pages.Geometry{PageTokens: 16}, pages.Counts{Exact: size}, pages.Counts{})
	return func(t turn) int { return s.serve(t.tokens, t.prompt) }
}

var floods = []struct {
	name string
	size func(turn int) int
}{
	{"none", func(int) int { return 0 }},
	{"steady", func(int) int { return 1 }},
	{"bursts", func(turn int) int { return 200 * (turn % 200 / 199) }},
}

// BenchmarkHitRate gives the figures of docs/serving.md. They do not depend on the machine.
func BenchmarkHitRate(b *testing.B) {
	for _, flood := range floods {
		trace := chatTrace(4000, flood.size)
		for _, size := range []int{1000, 2000, 4000, 8000, 16000} {
			b.Run(fmt.Sprintf("flood=%s/pages=%d", flood.name, size), func(b *testing.B) {
				for b.Loop() {
					b.ReportMetric(100*hitRate(trace, kerf(size)), "kerf-%")
					b.ReportMetric(100*hitRate(trace, plainLRU(size)), "lru-%")
				}
			})
		}
	}
}

func TestTheHitRateBeatsLRUUnderAFloodAndIsNearItWithout(t *testing.T) {
	for i, least := range []float64{-0.02, 0.03} {
		trace := chatTrace(1000, floods[i].size)
		if ours, lru := hitRate(trace, kerf(4000)), hitRate(trace, plainLRU(4000)); ours-lru < least {
			t.Errorf("flood %s: the hit rate is %.3f, and LRU's %.3f", floods[i].name, ours, lru)
		}
	}
}
