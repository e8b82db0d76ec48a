package pages

import (
	"errors"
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
	pools := Counts{Exact: 6, Cold: 4}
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
	if diff := cmp.Diff(want, [][]int32{table.Exact, table.Cold}); diff != "" {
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

func TestCapacityAndNeedsMatchTheAllocator(t *testing.T) {
	for _, g := range []Geometry{DefaultGeometry(16, false), DefaultGeometry(16, true), DefaultGeometry(48, true)} {
		for i := range 7 * 7 {
			pools := Counts{Exact: i / 7, Cold: i % 7}
			a := NewAllocator(g, pools)
			var table Table
			for a.Grow(&table, 1) == nil {
				a.Trim(&table)
			}
			reached := table.Tokens()
			if g.Capacity(pools) != reached || !pools.Covers(g.Needs(reached)) || pools.Covers(g.Needs(reached+1)) {
				t.Errorf("%+v in %+v reached %d tokens; Capacity is %d, and Needs %+v", g, pools, reached, g.Capacity(pools), g.Needs(reached))
			}
		}
	}
}

func TestDivideTakesOnlyWhatTheLimitsCanUse(t *testing.T) {
	b := Budget{Bytes: 1 << 40, ExactPageBytes: 400, ColdPageBytes: 100, Sequences: 3, Context: 1600, Rows: 160}
	if got, want := DefaultGeometry(16, false).Divide(b), (Counts{Exact: 300}); got != want {
		t.Errorf("exact cache: %+v, want %+v", got, want)
	}
	if got, want := DefaultGeometry(16, true).Divide(b), (Counts{Exact: 3*4 + 10, Cold: 3 * 99}); got != want {
		t.Errorf("compressed cache: %+v, want %+v", got, want)
	}
}

func TestDivideKeepsTheBudgetAndFitsOneSequence(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20000 {
		g := DefaultGeometry(16*(1+random.IntN(3)), random.IntN(4) > 0)
		b := Budget{
			Bytes: random.Int64N(1 << random.IntN(20)), ExactPageBytes: 400, ColdPageBytes: 50 + random.Int64N(300),
			Sequences: 1 + random.IntN(8), Context: 2 + random.IntN(500), Rows: 1 + random.IntN(200),
		}
		pools, one := g.Divide(b), g.Needs(b.Context)
		if b.Cost(pools) > b.Bytes || b.Cost(one) <= b.Bytes && !pools.Covers(one) {
			t.Fatalf("%+v divides %+v into %+v; one sequence needs %+v", g, b, pools, one)
		}
	}
}
