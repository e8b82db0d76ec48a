package pages

import (
	"math/rand/v2"
	"testing"
)

// A windowed layer must have each page in the form in which the next page's first token, or a
// later one, reads it. Of other forms it may have only the next, which is made ahead of time.
func TestWindowedLayersHoldWhatTheirWindowSeesAndNoMore(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 1))
	for range 1000 {
		g := randomGeometry(random)
		if g.Window < 2 {
			continue
		}
		a := NewAllocator(g, Counts{Exact: 200, Cold: [MaxTiers]int{200, 200, 200}, Sliding: [Forms]int{60, 60, 60, 60}})
		var table Table
		for table.Tokens() < 150 {
			if err := a.Grow(&table, 1+random.IntN(2)*random.IntN(30)); err != nil {
				t.Fatal(err)
			}
			a.Trim(&table)
			next := table.Tokens()
			for page := range g.PagesOf(next) {
				seen := next/g.PageTokens*g.PageTokens-((page+1)*g.PageTokens-1) < g.Window
				var read Counts
				*poolOf(g, &read, next, page) = 1
				for tier := ExactPool; tier < g.Tiers; tier++ {
					own := table.Of(Sliding(tier))
					held, wanted := own != nil && own[page] != None, seen && *read.Of(tier) == 1
					if ahead := seen && tier == 0 && read.Exact == 1; held != wanted && (wanted || !ahead) {
						t.Fatalf("%+v after %d tokens: page %d is held in form %d: %v", g, next, page, tier, held)
					}
				}
			}
		}
	}
}

// The shape is Gemma 3 27B's.
func TestDivideServesShortAndLongSequencesAlike(t *testing.T) {
	g := DefaultGeometry(16, false).WithWindows([]int{1024, 0})
	b := Budget{Bytes: 1 << 22, ExactPageBytes: 10, SlidingPageBytes: [Forms]int64{52}, Sequences: 1 << 12, Context: 1 << 17, Rows: 2048}
	pools := g.Divide(b)
	for _, tokens := range []int{256, 1024, 4096, 1 << 15, 1 << 17} {
		ideal := int(b.Bytes / b.Cost(g.Needs(tokens)))
		if held := g.Holds(pools, tokens, b.Sequences) / tokens; 2*held < ideal {
			t.Errorf("%+v hold %d sequences of %d tokens, and pools made for those %d", pools, held, tokens, ideal)
		}
	}
	few := b
	few.Sequences, few.Bytes = 4, 1<<18
	if pools := g.Divide(few); pools.Sliding[0] != 4*65+128 || few.Cost(pools) <= few.Bytes-10 {
		t.Errorf("four sequences get %+v", pools)
	}
	b.Bytes = b.Cost(g.Needs(b.Context))
	if pools := g.Divide(b); pools.Sliding[0] < 6*65 {
		t.Errorf("memory for one long sequence gives %+v, too few windows for short ones", pools)
	}
	b.Required = b.Context
	if pools := g.Divide(b); pools != g.Needs(b.Context) {
		t.Errorf("memory for the required sequence gives %+v", pools)
	}
}
