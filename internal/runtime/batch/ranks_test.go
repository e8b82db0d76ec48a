package batch

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/pages"
)

var (
	usualLadder = Ladder{{Rank: 4}, {1.2, 8}, {2.5, 16}}
	usualRanks  = Ranks{Top: 16, Prompt: 8, Ladder: usualLadder}
)

func TestALadderPicksByEntropiesAboveItsThresholds(t *testing.T) {
	for nats, want := range map[float32]int32{0: 4, 1.2: 4, 1.2000002: 8, 2.5: 8, 2.5000002: 16, float32(math.NaN()): 4} {
		if got := usualLadder.Pick(nats); got != want {
			t.Errorf("%v nats give rank %d, want %d", nats, got, want)
		}
	}
}

func TestRanksOutsideTheModelsAreRefused(t *testing.T) {
	for rank, valid := range map[int]bool{-2: false, AutoRank: true, 0: true, 1: true, 5: true, 16: true, 17: false} {
		if err := CheckRank(rank, 16); (err == nil) != valid || errors.Is(CheckRank(rank, 0), ErrNoTrains) != (rank != 0) {
			t.Errorf("rank %d gave %v, and with no trains %v", rank, err, CheckRank(rank, 0))
		}
	}
}

func TestPagesAreSharedOnlyAtEqualRanks(t *testing.T) {
	r := newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, each(200), Options{PrefixCache: true, Ranks: usualRanks})
	prompt := text(1, 21)
	got := []int{r.hit(Request{Prompt: prompt, Rank: AutoRank, MaxTokens: 30})}
	for _, rank := range []int{8, 0, 16, 4} {
		got = append(got, r.hit(Request{Prompt: prompt, Rank: rank}))
	}
	// The answer was computed at other ranks than it has in the next turn's prompt.
	got = append(got, r.hit(Request{Prompt: slices.Concat(prompt, r.answers[0]), Rank: AutoRank}))
	if want := []int{0, 20, 0, 20, 0, 20}; !slices.Equal(got, want) {
		t.Errorf("the hits are %v, want %v", got, want)
	}
}

func TestThePageThatAStopTokenFillsHasTheRankThatTheDevicePicked(t *testing.T) {
	b := New(roomyLimits, pages.Geometry{PageTokens: 4}, each(40), Options{PrefixCache: true, Ranks: usualRanks})
	if err := b.Add(0, Request{Prompt: []int32{1, 2, 3}, Stop: []int32{7}, Rank: AutoRank}); err != nil {
		t.Fatal(err)
	}
	b.Next()
	b.SetLadder(Ladder{{Rank: 2}})
	if step := b.Next(); step.Ladder != usualLadder || !slices.Equal(step.Chunks[0].Ranks, []int32{AutoRank}) {
		t.Fatalf("the step ahead is %+v", step)
	}
	for range 2 {
		if _, err := b.Commit([]Sampled{{Token: 7, Entropy: 2}}); err != nil {
			t.Fatal(err)
		}
	}
	if err := b.Add(1, Request{Prompt: []int32{1, 2, 3, 7, 5}, Rank: 8}); err != nil || b.Next().Chunks[0].Start != 4 {
		t.Errorf("a request at rank 8 does not find the page: %v", err)
	}
}

func TestAPreemptedAutoSequenceFindsItsOwnPages(t *testing.T) {
	r := newRig(t, roomyLimits, pages.Geometry{PageTokens: 4}, pages.Counts{Exact: 24}, Options{PrefixCache: true, HostPages: each(20), Ranks: usualRanks})
	r.add(Request{Prompt: text(1, 20), MaxTokens: 38, Rank: AutoRank})
	id := r.add(Request{Prompt: text(2, 20), MaxTokens: 38, Rank: AutoRank})
	if r.drain(); r.Preemptions() != 1 || r.rows[id] > 57+3 {
		t.Errorf("with %d preemptions, 57 rows took %d", r.Preemptions(), r.rows[id])
	}
}

func TestOnlyAStepThatDecodesAloneCountsAsLoad(t *testing.T) {
	b := New(roomyLimits, pages.Geometry{PageTokens: 4}, each(40), Options{Ranks: usualRanks})
	expect := func(decodes bool, highest int32, drawn ...Sampled) {
		t.Helper()
		if gotDecodes, got := b.OldestLoad(); gotDecodes != decodes || got != highest {
			t.Errorf("the load is %v and %d, want %v and %d", gotDecodes, got, decodes, highest)
		}
		if _, err := b.Commit(drawn); err != nil {
			t.Fatal(err)
		}
	}
	if err := b.Add(0, Request{Prompt: text(1, 3), Rank: AutoRank}); err != nil {
		t.Fatal(err)
	}
	mustAdd(t, b, 1, 1, 9) // at the top rank
	b.Next()
	b.Next()
	expect(false, 0, Sampled{Entropy: 2}, Sampled{Entropy: 3})
	mustAdd(t, b, 2, 5, 9)
	b.Next()
	expect(true, 8, Sampled{}, Sampled{})
	b.Cancel(2) // the device computes its prompt all the same
	expect(false, 0, Sampled{}, Sampled{}, Sampled{})
}
