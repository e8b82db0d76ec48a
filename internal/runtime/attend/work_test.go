package attend

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// coldMark tells cold pages from exact ones in these tests.
const coldMark = 1 << 20

// numberedChunk gives page n of the sequence the index n.
func numberedChunk(g pages.Geometry, start, count int) batch.Chunk {
	c := batch.Chunk{Tokens: make([]int32, count), Start: start}
	for page := range int32(ceilDiv(start+count, g.PageTokens)) {
		c.Exact = append(c.Exact, page)
		if g.Compressed {
			c.Cold = append(c.Cold, coldMark+page)
		}
	}
	return c
}

func (w *work) record(l list, index, words int) []int32 { return w.words[l.start+index*words:][:words] }

// tokensRead returns, for each token that a row's segments cover, its position, plus coldMark if it is read cold.
func (w *work) tokensRead(t *testing.T, row int) []int {
	pageTiles := w.geometry.PageTokens / kernel.TileTokens
	var read []int
	slots := w.record(w.slots, row, 2)
	for slot := slots[0]; slot < slots[1]; slot++ {
		s := w.record(w.segments, int(slot), recordWords)
		if int(s[0]) != row || s[1] != slot {
			t.Fatalf("slot %d of row %d has segment %v", slot, row, s)
		}
		for _, run := range [][]int32{s[2:4], s[4:6]} {
			for tile := int(run[0]); tile < int(run[1]); tile++ {
				page, tokens := int(w.words[w.tables.start+tile/pageTiles]), kernel.TileTokens
				if page < coldMark && tile == int(s[5])-1 {
					tokens = int(s[6])
				}
				for i := range tokens {
					read = append(read, page/coldMark*coldMark+(page%coldMark*pageTiles+tile%pageTiles)*kernel.TileTokens+i)
				}
			}
		}
	}
	slices.Sort(read)
	return read
}

func TestSegmentsCoverEachVisibleTokenOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		g := pages.Geometry{
			PageTokens: 16 * (1 + random.IntN(3)), Compressed: random.IntN(4) > 0,
			SinkPages: random.IntN(3), RecentPages: random.IntN(3),
		}
		limits := batch.Limits{Sequences: 1 + random.IntN(12), Context: 1200}
		var step batch.Step
		for range limits.Sequences {
			count := 1 + random.IntN(2)*random.IntN(100)
			step.Chunks = append(step.Chunks, numberedChunk(g, random.IntN(1+random.IntN(1100)), count))
		}
		limits.Rows = step.Rows() + random.IntN(3)
		w := newWork(limits, g.PageTokens, 1+random.IntN(300), 1+random.IntN(32), 8)
		w.geometry = g
		if err := w.plan(&step, limits.Rows); err != nil {
			t.Fatal(err)
		}
		shared := 0
		for worker := range w.workers {
			if share := w.record(w.shares, worker, 2); share[1] > 0 {
				if int(share[0]) != shared {
					t.Fatalf("worker %d has segments %v after %d were shared out", worker, share, shared)
				}
				shared = int(share[1])
			}
		}
		if prefillRows := step.Rows() - w.decodes; shared != w.usedSlots-prefillRows || w.usedSlots > w.maxSlots() {
			t.Fatalf("%d segments are shared out and %d rows are prefill, in %d slots", shared, prefillRows, w.usedSlots)
		}
		for _, c := range w.chunks {
			if len(c.Tokens) == 1 && !slices.Equal(w.tokensRead(t, c.row), visibleTokens(g, c.Start)) {
				t.Fatalf("with %+v, position %d reads %v", g, c.Start, w.tokensRead(t, c.row))
			}
		}
	}
}

func visibleTokens(g pages.Geometry, position int) []int {
	first, end := g.ColdRange(position)
	var visible []int
	for token := range position + 1 {
		if page := token / g.PageTokens; page >= first && page < end {
			token += coldMark
		}
		visible = append(visible, token)
	}
	slices.Sort(visible)
	return visible
}

func raggedStep(g pages.Geometry) (*work, *batch.Step) {
	step := &batch.Step{Chunks: []batch.Chunk{numberedChunk(g, 128<<10-1, 1)}}
	for range 63 {
		step.Chunks = append(step.Chunks, numberedChunk(g, 1000, 1))
	}
	w := newWork(batch.Limits{Rows: 64, Sequences: 64, Context: 128 << 10}, g.PageTokens, 264, 4, 8)
	w.geometry = g
	return w, step
}

func TestRaggedBatchIsSharedEvenly(t *testing.T) {
	w, step := raggedStep(pages.DefaultGeometry(16, true))
	if err := w.plan(step, 64); err != nil {
		t.Fatal(err)
	}
	var loads []int32
	for worker := range w.workers {
		share, load := w.record(w.shares, worker, 2), int32(0)
		for segment := share[0]; segment < share[1]; segment++ {
			s := w.record(w.segments, int(segment), recordWords)
			load += s[3] - s[2] + s[5] - s[4]
		}
		loads = append(loads, load)
	}
	const evenTiles = (8192 + 63*63) / 264
	if most := slices.Max(loads); most > evenTiles+evenTiles/10 {
		t.Errorf("a worker has %d tiles, and an even share is %d", most, evenTiles)
	}
}

func TestPlanningAllocatesNothing(t *testing.T) {
	w, step := raggedStep(pages.DefaultGeometry(16, true))
	if allocations := testing.AllocsPerRun(5, func() { _ = w.plan(step, 64) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestStepOutsideTheLimitsIsRefused(t *testing.T) {
	w, step := raggedStep(pages.DefaultGeometry(16, true))
	for _, rows := range []int{63, 65} {
		if w.plan(step, rows) == nil {
			t.Errorf("64 sequences were planned in %d rows", rows)
		}
	}
	step.Chunks[0].Start++
	if w.plan(step, 64) == nil {
		t.Error("a token past the context was planned")
	}
}

func TestFindPrefersTheGroupThenFewReadings(t *testing.T) {
	lib := &kernel.Library{}
	for _, a := range []struct {
		name         string
		group, heads int
	}{{"four", 4, 4}, {"eight", 8, 8}, {"seven", 7, 8}} {
		lib.Attention = append(lib.Attention, kernel.Attention{HeadDim: 64, Group: a.group, Keys: "k", Values: "v", Decode: a.name})
		lib.Kernels = append(lib.Kernels, kernel.Kernel{Name: a.name, Constants: map[string]int{"warp_heads": a.heads}})
	}
	for group, want := range map[int]string{1: "four", 3: "four", 5: "eight", 7: "seven", 12: "eight"} {
		if a, err := Find(lib, 64, group, "k", "v"); err != nil || a.Decode != want {
			t.Errorf("group %d: got %+v, %v; want %s", group, a, err, want)
		}
	}
	_, err := Find(lib, 64, 4, "v", "k")
	if _, missing := errors.AsType[*MissingError](err); !missing {
		t.Errorf("got %v, want a MissingError", err)
	}
}
