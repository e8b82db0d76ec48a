package prefix

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/pages"
)

// server runs one sequence at a time. Package batch tests the cache under many.
type server struct {
	*Cache
	owner Owner
}

func newServer(g pages.Geometry, pools, host pages.Counts) *server {
	return &server{Cache: New(g, pages.NewAllocator(g, pools), host, nil)}
}

// serve returns the cached tokens of the prompt, which is the start of tokens.
func (s *server) serve(tokens []int32, prompt int) int {
	var table pages.Table
	trail := s.NewTrail(&s.owner, "", nil, Text{Tokens: tokens[:prompt]}, 0)
	hit := s.Find(&trail, Text{Tokens: tokens[:prompt]})
	s.allocator.Presize(&table, len(tokens))
	s.Resume(&trail, &table, hit, len(tokens))
	for table.Tokens() < len(tokens) {
		if err := s.allocator.Grow(&table, max(1, min(len(tokens)-table.Tokens(), s.allocator.Room(&table)))); err != nil {
			panic(err)
		}
		s.TakeCopies()
		s.Publish(&trail, &table, Text{Tokens: tokens})
		s.allocator.Trim(&table)
	}
	s.Release(&trail, &table, Text{Tokens: tokens})
	return hit.Pages * s.geometry.PageTokens
}

func TestKeysCoverEveryFieldAndKeepThemApart(t *testing.T) {
	seen := map[key]bool{}
	for _, f := range [][4]string{{}, {3: "a"}, {2: "a", 3: "b"}, {2: "ab"}, {"a", "", ""}, {"", "a", ""}, {"", "", "a"}, {"", "ab", ""}, {"", "a", "b"}, {"a", "b", ""}} {
		c := &Cache{identity: []byte(f[0])}
		root := c.rootKey(f[1], f[2], []byte(f[3]))
		next := func(parent key, a, b int32, ranks ...int32) key {
			return c.nextKey(&parent, Text{Tokens: []int32{a, b}, Ranks: ranks}, 0, 2)
		}
		first := next(root, 1, 2)
		for _, k := range []key{
			root, first, next(root, 2, 1), next(root, 1, 2+1<<24), next(first, 1, 2), next(root, 1, 2, 4, 8), next(root, 1, 2, 8, 4), next(root, 1, 2, 4, 4),
		} {
			if seen[k] {
				t.Fatalf("%q repeats a key", f)
			}
			seen[k] = true
		}
	}
}

func TestLeavesGoBeforeParentsAndNoDeadBranchStays(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		g := pages.Geometry{PageTokens: 2, Tiers: int(seed % 2), SinkPages: 1, RecentPages: 2}
		s := newServer(g, pages.Counts{Exact: 40, Cold: [3]int{40}}, pages.Counts{Exact: random.IntN(30), Cold: [3]int{random.IntN(30)}})
		texts := [][]int32{nil}
		for range 100 {
			tokens := texts[random.IntN(len(texts))]
			tokens = slices.Clone(tokens[:min(random.IntN(40), len(tokens))])
			for range 1 + random.IntN(30) {
				tokens = append(tokens, random.Int32N(9))
			}
			s.serve(tokens, len(tokens))
			texts = append(texts, tokens)
			s.checkTree(t)
		}
	}
}

func (s *server) checkTree(t *testing.T) {
	t.Helper()
	last := s.shelf(s.geometry.Tiers - 1)
	for id := range s.tree.nodes {
		n := &s.tree.nodes[id]
		lasting := last.pool
		if int(n.depth) < s.geometry.SinkPages {
			lasting = pages.ExactPool
		}
		switch {
		case !n.live:
		case s.tree.find(&n.key) != int32(id), n.held(), !n.form(lasting).present(), n.child == none && !s.mayResumeAfter(n):
			t.Fatalf("node %+v should not be in the tree", n)
		case n.parent != none && n.form(last.pool).page != none:
			parent := s.tree.at(n.parent).form(last.pool)
			if parent.slot != none || parent.page != none && !last.device.ranks[n.form(last.pool).page].before(last.device.ranks[parent.page]) {
				t.Fatalf("node %+v outlasts its parent", n)
			}
		}
	}
}

// The search here asks each length for all its pages, and Find must come to the same in one pass.
func TestHitsWithWindowsAreTheLongestThatAreWholeAndLeaveNoDeadBranch(t *testing.T) {
	hits := 0
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		g := pages.Geometry{PageTokens: 2, Tiers: int(seed % 3), SinkPages: 1, RecentPages: 1, TierPages: [2]int{2}}
		g = g.WithWindows([]int{0, 1 + random.IntN(14)}[seed%2:])
		s := newServer(g, pages.Counts{Exact: 80, Cold: [3]int{80, 80}, Sliding: [4]int{20, 20, 20}}, pages.Counts{Sliding: [4]int{random.IntN(9), 4}})
		texts := [][]int32{nil}
		for range 60 {
			tokens := texts[max(0, len(texts)-1-random.IntN(4))]
			tokens = slices.Clone(tokens[:min(random.IntN(60), len(tokens))])
			for range 1 + random.IntN(30) {
				tokens = append(tokens, random.Int32N(9))
			}
			want := s.longestWhole(tokens) * g.PageTokens
			if got := s.serve(tokens, len(tokens)); got != want {
				t.Fatalf("%+v: a hit of %d tokens, want %d", g, got, want)
			}
			texts, hits = append(texts, tokens), hits+want
			for id := range s.tree.nodes {
				if n := &s.tree.nodes[id]; n.live && (s.tree.find(&n.key) != int32(id) || n.child == none && !s.mayResumeAfter(n)) {
					t.Fatalf("%+v: node %+v should not be in the tree", g, n)
				}
			}
		}
		if s.Empty(); s.tree.live != 0 || s.promised != 0 {
			t.Fatalf("%+v leaves %d nodes, and %d promised", g, s.tree.live, s.promised)
		}
	}
	if hits < 10000 {
		t.Errorf("only %d tokens hit", hits)
	}
}

func (s *server) longestWhole(tokens []int32) (longest int) {
	trail := s.NewTrail(&s.owner, "", nil, Text{Tokens: tokens}, 0)
	for count := 1; count <= s.usable(tokens) && s.tree.find(&trail.path[count-1].key) != none; count++ {
		whole := true
		for pool, page := range s.geometry.PagesAt(count) {
			whole = whole && s.tree.at(s.tree.find(&trail.path[page].key)).form(pool).present()
		}
		if whole {
			longest = count
		}
	}
	return longest
}

func TestReuseAndCostOutweighALittleRecency(t *testing.T) {
	for name, c := range map[string]struct{ length, uses int }{"reuse": {1601, 9}, "cost": {16001, 2}} {
		s := newServer(pages.Geometry{PageTokens: 16}, pages.Counts{Exact: c.length/16 + 11}, pages.Counts{})
		worthy, later, last := make([]int32, c.length), slices.Repeat([]int32{1}, 161), slices.Repeat([]int32{2}, 81)
		for range c.uses {
			s.serve(worthy, len(worthy))
		}
		s.serve(later, len(later))
		s.serve(later, len(later))
		s.serve(last, len(last))
		if got := s.serve(worthy, len(worthy)); got != c.length-1 {
			t.Errorf("%s: %d of %d tokens are left", name, got, c.length)
		}
	}
}

// BenchmarkAMillionPages passes prompts of 1,024 pages through a full cache.
func BenchmarkAMillionPages(b *testing.B) {
	s := newServer(pages.Geometry{PageTokens: 16}, pages.Counts{Exact: 1 << 20}, pages.Counts{})
	tokens := make([]int32, 16<<10)
	next := func() {
		tokens[0]++
		s.serve(tokens, len(tokens))
	}
	for range 1 << 10 {
		next()
	}
	b.ReportAllocs()
	for b.Loop() {
		next()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N<<10), "ns/page")
}
