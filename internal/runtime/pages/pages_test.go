package pages

import (
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestPoolReusesBeforeItGrows(t *testing.T) {
	pool := NewPool(3)
	alloc := func(want int32) {
		t.Helper()
		if page, err := pool.Alloc(); page != want || err != nil {
			t.Fatalf("Alloc() = %d, %v; want %d", page, err, want)
		}
	}
	alloc(0)
	alloc(1)
	pool.Release(0)
	alloc(0)
	alloc(2)
	if _, err := pool.Alloc(); !errors.Is(err, ErrExhausted) {
		t.Fatalf("a full pool gave %v", err)
	}
	pool.Retain(1)
	pool.Release(1)
	if pool.Free() != 0 {
		t.Fatal("a page was freed while it had a reference")
	}
	pool.Release(1)
	alloc(1)
}

func TestPoolCatchesUseOfAFreePage(t *testing.T) {
	for name, misuse := range map[string]func(*Pool, int32){"Release": (*Pool).Release, "Retain": (*Pool).Retain} {
		t.Run(name, func(t *testing.T) {
			pool := NewPool(1)
			page, _ := pool.Alloc()
			pool.Release(page)
			defer func() {
				if got := recover(); got != "pages: page 0 is already free" {
					t.Errorf("recovered %v", got)
				}
			}()
			misuse(pool, page)
		})
	}
}

func TestDefaultGeometry(t *testing.T) {
	for pageTokens, want := range map[int][2]int{16: {1, 2}, 32: {1, 1}, 48: {1, 1}, 8: {2, 4}, 5: {4, 7}} {
		if g := DefaultGeometry(pageTokens, true); [2]int{g.SinkPages, g.RecentPages} != want {
			t.Errorf("%d-token pages: %+v, want sink and recent %v", pageTokens, g, want)
		}
	}
}

func TestTableFollowsTheWindow(t *testing.T) {
	pools := Counts{Exact: 6, Cold: [MaxTiers]int{4}}
	a := NewAllocator(DefaultGeometry(16, true), pools)
	var table Table
	if err := a.Grow(&table, 96); !errors.Is(err, ErrExhausted) || a.Free() != pools {
		t.Fatalf("growing past the cold pool gave %v and left %+v", err, a.Free())
	}
	if err := a.Grow(&table, 81); err != nil {
		t.Fatal(err)
	}
	a.Trim(&table)
	want := [][]int32{{0, None, None, 3, 4, 5}, {None, 0, 1, 2, 3, None}}
	if diff := cmp.Diff(want, [][]int32{table.Exact, table.Cold[0]}); diff != "" {
		t.Error(diff)
	}
	if room := a.Room(&table); room != 14 {
		t.Errorf("Room() = %d, want 14: the next token would fill a page", room)
	}
	a.Release(&table)
	if a.Free() != pools {
		t.Errorf("%+v are free after Release", a.Free())
	}
}

func randomGeometry(random *rand.Rand) Geometry {
	g := Geometry{
		PageTokens: 1 + random.IntN(8), Tiers: random.IntN(MaxTiers + 1), SinkPages: random.IntN(3), RecentPages: random.IntN(3),
		TierPages: [MaxTiers - 1]int{1 + random.IntN(3), 1 + random.IntN(3)},
	}
	window := 1 + random.IntN(12*g.PageTokens)
	return g.WithWindows([][]int{nil, {0, window}, {window, 1}}[random.IntN(3)])
}

func TestCapacityNeedsAndHeldMatchTheAllocator(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 5000 {
		g, pools := randomGeometry(random), Counts{}
		for _, pool := range g.Pools() {
			*pools.Of(pool) = random.IntN(9) + random.IntN(2)*random.IntN(20)
		}
		a := NewAllocator(g, pools)
		var table Table
		const endless = 400 // past all that these pools can limit
		for a.Room(&table) > 0 && table.Tokens() < endless {
			if err := a.Grow(&table, 1+random.IntN(a.Room(&table))); err != nil {
				t.Fatal(err)
			}
			a.Trim(&table)
			if held := pools.Minus(a.Free()); held != g.Held(table.Tokens()) {
				t.Fatalf("%+v holds %+v for %d tokens; Held is %+v", g, held, table.Tokens(), g.Held(table.Tokens()))
			}
		}
		reached := table.Tokens()
		if reached >= endless && g.AllSlide && g.Capacity(pools) == math.MaxInt && pools.Covers(g.Needs(1<<20)) {
			continue
		}
		if g.Capacity(pools) != reached || !pools.Covers(g.Needs(reached)) || pools.Covers(g.Needs(reached+1)) {
			t.Fatalf("%+v in %+v reached %d tokens; Capacity is %d, and Needs %+v", g, pools, reached, g.Capacity(pools), g.Needs(reached))
		}
	}
}

// poolOf returns the count of the pool from which a token at position reads a page.
func poolOf(g Geometry, counts *Counts, position, page int) *int {
	for tier := g.Tiers - 1; tier >= 0 && page >= g.SinkPages; tier-- {
		if position/g.PageTokens-page >= g.Age(tier) {
			return &counts.Cold[tier]
		}
	}
	return &counts.Exact
}

func TestReadsMatchACountOfEveryToken(t *testing.T) {
	type form struct {
		pool *int
		page int
	}
	random := rand.New(rand.NewPCG(1, 3))
	for range 2000 {
		g, start, count, window := randomGeometry(random), random.IntN(80), 1+random.IntN(30), random.IntN(2)*random.IntN(50)
		var read Counts
		seen := map[form]bool{}
		for position := start; position < start+count; position++ {
			var attended Counts
			for token := position; token >= 0 && (window == 0 || position-token < window); token-- {
				page := token / g.PageTokens
				*poolOf(g, &attended, position, page)++
				if f := (form{poolOf(g, &read, position, page), page}); !seen[f] {
					seen[f] = true
					*f.pool++
				}
			}
			if got := g.Attended(position, window); got != attended {
				t.Fatalf("%+v: Attended(%d, %d) = %+v, want %+v", g, position, window, got, attended)
			}
		}
		if got := g.Read(start, count, window); got != read {
			t.Fatalf("%+v: Read(%d, %d, %d) = %+v, want %+v", g, start, count, window, got, read)
		}
	}
}

func TestDivideTakesOnlyWhatTheLimitsCanUse(t *testing.T) {
	b := Budget{Bytes: 1 << 40, ExactPageBytes: 400, ColdPageBytes: [MaxTiers]int64{100, 50}, Sequences: 3, Context: 1600, Rows: 160}
	if got, want := DefaultGeometry(16, false).Divide(b), (Counts{Exact: 300}); got != want {
		t.Errorf("exact cache: %+v, want %+v", got, want)
	}
	if got, want := DefaultGeometry(16, true).Divide(b), (Counts{Exact: 3*4 + 10, Cold: [MaxTiers]int{3 * 99}}); got != want {
		t.Errorf("compressed cache: %+v, want %+v", got, want)
	}
	tiered := Geometry{PageTokens: 16, Tiers: 2, SinkPages: 1, RecentPages: 2, TierPages: [2]int{8}}
	if got, want := tiered.Divide(b), (Counts{Exact: 3*4 + 10, Cold: [MaxTiers]int{3*11 + 10, 3 * 89}}); got != want {
		t.Errorf("tiered cache: %+v, want %+v", got, want)
	}
}

func TestDivideKeepsTheBudgetAndFitsOneSequence(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		g := randomGeometry(random)
		b := Budget{
			Bytes: random.Int64N(1 << random.IntN(20)), ExactPageBytes: 400, ColdPageBytes: [MaxTiers]int64{50 + random.Int64N(300), 110, 70},
			Sequences: 1 + random.IntN(8), Context: 2 + random.IntN(500), Rows: 1 + random.IntN(200),
			SlidingPageBytes: [Forms]int64{40 + random.Int64N(2000), 30, 20, 10},
		}
		if g.Window > 0 {
			b.Required = random.IntN(2) * b.Context
		}
		pools, one := g.Divide(b), g.Needs(b.Context)
		if b.Cost(pools) > b.Bytes || (g.Price(b, b.Context) <= b.Bytes || 4*b.Cost(one) <= 3*b.Bytes) && !pools.Covers(one) {
			t.Fatalf("%+v divides %+v into %+v; one sequence needs %+v", g, b, pools, one)
		}
	}
}
