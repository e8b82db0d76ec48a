package attend

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/intmath"
	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// tierMark tells the pools' pages and tokens apart in these tests.
const tierMark = 1 << 20

func marked(tier, n int) int { return (tier+1)*tierMark + n }

// numberedChunk gives page n of the sequence the marked index n in every pool.
func numberedChunk(g pages.Geometry, start, count int) batch.Chunk {
	c := batch.Chunk{Tokens: make([]int32, count), Start: start}
	for page := range intmath.CeilDiv(start+count, g.PageTokens) {
		c.Exact = append(c.Exact, int32(page))
		for tier := range g.Tiers {
			c.Cold[tier] = append(c.Cold[tier], int32(marked(tier, page)))
		}
	}
	return c
}

func newWork(limits batch.Limits, g pages.Geometry, demands ...demand) *work {
	w := &work{limits: limits, geometry: g}
	for _, d := range demands {
		w.scheduleFor(d)
	}
	w.allocate()
	return w
}

// randomWork plans a step of any geometry, for runs with three different demands.
func randomWork(t *testing.T, random *rand.Rand) *work {
	g := pages.Geometry{
		PageTokens: 16 * (1 + random.IntN(3)), Tiers: random.IntN(pages.MaxTiers + 1),
		SinkPages: random.IntN(3), RecentPages: random.IntN(3), TierPages: [2]int{1 + random.IntN(4), 1 + random.IntN(4)},
	}
	limits := batch.Limits{Sequences: 1 + random.IntN(12), Context: 1200}
	var step batch.Step
	for range limits.Sequences {
		count := 1 + random.IntN(2)*random.IntN(100)
		step.Chunks = append(step.Chunks, numberedChunk(g, random.IntN(1+random.IntN(1100)), count))
	}
	limits.Rows = step.Rows() + random.IntN(3)
	var demands []demand
	for _, window := range []int{0, 1 + random.IntN(40), 1 + random.IntN(600)} {
		d := demand{group: 1 + random.IntN(32), window: window}
		for tier := range d.workers {
			d.workers[tier], d.blockUnits[tier] = 1+random.IntN(300), 4<<random.IntN(2)
		}
		demands = append(demands, d)
	}
	w := newWork(limits, g, demands...)
	if err := w.plan(&step, limits.Rows); err != nil {
		t.Fatal(err)
	}
	return w
}

func eachRandomWork(t *testing.T, check func(w *work)) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		check(randomWork(t, random))
	}
}

func (w *work) record(l list, index, words int) []int32 { return w.words[l.start+index*words:][:words] }

// sharedSegments returns the segments that a pass's workers reach, in order.
func (w *work) sharedSegments(p *pass) (segments [][]int32) {
	for worker := range p.workers {
		share := w.record(p.shares, worker, 2)
		for segment := share[0]; segment < share[1]; segment++ {
			segments = append(segments, w.record(p.segments, int(segment), recordWords))
		}
	}
	return segments
}

// tokensRead returns the marked positions of a range, whose pages must be of that tier.
func (w *work) tokensRead(t *testing.T, tier int, bounds []int32) (read []int) {
	pageTokens := w.geometry.PageTokens
	if bounds[0] > bounds[1] || tier != Exact && bounds[1]%kernel.TileTokens != 0 {
		t.Fatalf("tier %d has the range %v", tier, bounds)
	}
	for token := int(bounds[0]); token < int(bounds[1]); token++ {
		page := int(w.words[w.tables.start+token/pageTokens])
		if page/tierMark-1 != tier {
			t.Fatalf("page %#x is read from tier %d", page, tier)
		}
		read = append(read, marked(tier, page%tierMark*pageTokens+token%pageTokens))
	}
	return read
}

func visibleTokens(g pages.Geometry, position, window int) (visible []int) {
	for token := range position + 1 {
		page, tier := token/g.PageTokens, Exact
		for page >= g.SinkPages && position/g.PageTokens-page >= g.Age(tier+1) {
			tier++
		}
		if window == 0 || position-token < window {
			visible = append(visible, marked(tier, token))
		}
	}
	slices.Sort(visible)
	return visible
}

func TestSegmentsCoverEachVisibleTokenOnce(t *testing.T) {
	eachRandomWork(t, func(w *work) {
		for _, s := range w.schedules {
			read := make([][]int, w.rows)
			for tier := range s.passes {
				for _, segment := range w.sharedSegments(&s.passes[tier]) {
					read[segment[0]] = slices.Concat(read[segment[0]], w.tokensRead(t, tier, segment[2:4]), w.tokensRead(t, Exact, segment[4:6]))
				}
			}
			for _, c := range w.chunks {
				if slices.Sort(read[c.row]); c.decodes() && !slices.Equal(read[c.row], visibleTokens(w.geometry, c.Start, s.window)) {
					t.Fatalf("with %+v and window %d, position %d reads %x", w.geometry, s.window, c.Start, read[c.row])
				}
			}
		}
	})
}

// slotWriters returns, for each slot, the rows that decode and prefill write into it.
func (w *work) slotWriters(s *schedule) [][]int32 {
	writers := make([][]int32, w.maxSlots(s))
	for tier := range s.passes {
		p := &s.passes[tier]
		for _, segment := range w.sharedSegments(p) {
			writers[segment[1]] = append(writers[segment[1]], segment[0])
		}
		for i := range p.tasks.count {
			task := w.record(p.tasks, i, recordWords)
			for position := task[2]; position < task[3]; position++ {
				// The unit of the row's last head.
				unit := (position/kernel.TileTokens+1)*int32(s.group) - 1
				if task[4] <= unit && unit < task[4]+int32(s.blockUnits[tier]) {
					slot := task[1] + (position-task[2])*int32(len(s.passes))
					writers[slot] = append(writers[slot], task[0]+position-task[2])
				}
			}
		}
	}
	return writers
}

func TestARowsSlotsAreContiguousAndWrittenOnce(t *testing.T) {
	eachRandomWork(t, func(w *work) {
		for _, s := range w.schedules {
			merged := make([][]int32, w.maxSlots(s))
			for row := range w.rows {
				span := w.record(s.slots, row, 2)
				for slot := span[0]; slot < span[1]; slot++ {
					merged[slot] = append(merged[slot], int32(row))
				}
			}
			for _, segment := range w.sharedSegments(&s.passes[0]) {
				if s.decodeJoins && segment[1] == segment[6] {
					for slot := segment[6]; slot < segment[6]+segment[7]; slot++ {
						merged[slot] = append(merged[slot], segment[0])
					}
				}
			}
			writers := w.slotWriters(s)
			for slot, rows := range merged {
				if len(rows) > 1 || !slices.Equal(rows, writers[slot]) {
					t.Fatalf("with %+v, slot %d is written for rows %v and merged into %v", w.geometry, slot, writers[slot], rows)
				}
			}
		}
	})
}

func TestJobsTakeEachPageThroughItsOwnScratch(t *testing.T) {
	eachRandomWork(t, func(w *work) {
		for tier := range w.geometry.Tiers {
			var entering []int
			for _, c := range w.chunks {
				for page, end := w.geometry.Filled(tier, c.Start, len(c.Tokens)); page < end; page++ {
					entering = append(entering, page)
				}
			}
			listed := w.encodes[tier].count
			for w.mixed && listed > 0 && w.record(w.encodes[tier], listed-1, 2)[0] == pages.None {
				listed--
			}
			if listed != len(entering) || len(entering) > w.maxJobs(w.rows) {
				t.Fatalf("%d jobs of at most %d for pages %v", listed, w.maxJobs(w.rows), entering)
			}
			for job, page := range entering {
				is := func(l list, exact, tier int) bool {
					return slices.Equal(w.record(l, job, 2), []int32{int32(exact), int32(marked(tier, page))})
				}
				if tier == 0 && !is(w.encodes[0], page, 0) || tier > 0 && (!is(w.restores[tier], job, tier-1) || !is(w.encodes[tier], job, tier)) {
					t.Fatalf("job %d does not take page %d into tier %d", job, page, tier)
				}
			}
		}
	})
}

// launchShape is all that a layer's launches take from the work.
func (w *work) launchShape() []list {
	lists := []list{w.places, w.tables}
	if w.mixed {
		lists = slices.Concat(lists, w.encodes[:], w.restores[:])
	}
	for _, s := range w.schedules {
		if lists = append(lists, s.slots); s.decodeJoins {
			lists = append(lists, list{})
		}
		for _, p := range s.passes {
			lists = append(lists, p.shares, list{start: p.segments.start}, p.tasks)
		}
	}
	return lists
}

func TestLaunchesDependOnRowsAndMixedAlone(t *testing.T) {
	eachRandomWork(t, func(w *work) {
		before, count := w.launchShape(), 1
		if w.mixed {
			count = 2
		}
		other := &batch.Step{Chunks: []batch.Chunk{numberedChunk(w.geometry, 700, count)}}
		if err := w.plan(other, w.rows); err != nil || !slices.Equal(w.launchShape(), before) {
			t.Fatalf("lists moved from %v to %v: %v", before, w.launchShape(), err)
		}
	})
}

func TestTasksOfChunksThatStraddleTilesFit(t *testing.T) {
	g := pages.DefaultGeometry(16, true)
	for group := 1; group <= 12; group++ {
		for _, counts := range [][]int{{2, 2, 2}, {2, 18, 34}, {130}} {
			step, tasks := &batch.Step{}, 0
			for _, count := range counts {
				step.Chunks = append(step.Chunks, numberedChunk(g, 15, count))
				tasks += intmath.CeilDiv(intmath.CeilDiv(15+count, kernel.TileTokens)*group, 8)
			}
			w := newWork(batch.Limits{Rows: step.Rows(), Sequences: len(counts), Context: 200}, g,
				demand{group: group, workers: [3]int{1}, blockUnits: [3]int{8}})
			if err := w.plan(step, step.Rows()); err != nil || w.schedules[0].passes[0].tasks.count < tasks {
				t.Errorf("group %d, chunks %v: room for %d of %d tasks: %v", group, counts, w.schedules[0].passes[0].tasks.count, tasks, err)
			}
		}
	}
}

func TestLongerTasksComeFirst(t *testing.T) {
	eachRandomWork(t, func(w *work) {
		for _, s := range w.schedules {
			for _, p := range s.passes {
				for i := 1; i < p.tasks.count; i++ {
					if before, task := w.record(p.tasks, i-1, recordWords), w.record(p.tasks, i, recordWords); task[4] > before[4] {
						t.Fatalf("task %v comes after %v", task, before)
					}
				}
			}
		}
	})
}

func TestIdleWorkersComeLast(t *testing.T) {
	eachRandomWork(t, func(w *work) {
		for _, s := range w.schedules {
			for _, p := range s.passes {
				busy := func(worker int) bool { share := w.record(p.shares, worker, 2); return share[0] < share[1] }
				for worker := 1; worker < p.workers; worker++ {
					if busy(worker) && !busy(worker-1) {
						t.Fatalf("worker %d has work, and the one before has none", worker)
					}
				}
			}
		}
	})
}

func raggedStep(g pages.Geometry, windows ...int) (*work, *batch.Step) {
	step := &batch.Step{Chunks: []batch.Chunk{numberedChunk(g, 128<<10-1, 1)}}
	for range 63 {
		step.Chunks = append(step.Chunks, numberedChunk(g, 1000, 1))
	}
	var demands []demand
	for _, window := range windows {
		demands = append(demands, demand{group: 4, window: window, workers: [3]int{264, 132, 264}, blockUnits: [3]int{8, 8, 8}})
	}
	return newWork(batch.Limits{Rows: 64, Sequences: 64, Context: 128 << 10}, g, demands...), step
}

func TestEqualDemandsShareASchedule(t *testing.T) {
	// A window as long as the context hides nothing.
	if w, _ := raggedStep(pages.DefaultGeometry(16, true), 0, 512, 0, 512, 128<<10); len(w.schedules) != 2 {
		t.Errorf("%d schedules, want 2", len(w.schedules))
	}
}

func TestRaggedBatchIsSharedEvenly(t *testing.T) {
	w, step := raggedStep(pages.DefaultGeometry(16, true), 0)
	if err := w.plan(step, 64); err != nil {
		t.Fatal(err)
	}
	var loads []int32
	p := w.schedules[0].passes[0]
	for worker := range p.workers {
		share, load := w.record(p.shares, worker, 2), int32(0)
		for segment := share[0]; segment < share[1]; segment++ {
			s := w.record(p.segments, int(segment), recordWords)
			load += s[3] - s[2] + s[5] - s[4]
		}
		loads = append(loads, load)
	}
	const evenTokens = (128<<10 + 63*1001) / 264
	if most := slices.Max(loads); most > evenTokens+evenTokens/10 {
		t.Errorf("a worker has %d tokens, and an even share is %d", most, evenTokens)
	}
}

func TestPlanningAllocatesNothing(t *testing.T) {
	w, step := raggedStep(pages.Geometry{PageTokens: 16, Tiers: 3, SinkPages: 1, RecentPages: 2, TierPages: [2]int{4, 8}}, 0, 512)
	if allocations := testing.AllocsPerRun(5, func() { _ = w.plan(step, 64) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestStepOutsideTheLimitsIsRefused(t *testing.T) {
	w, step := raggedStep(pages.DefaultGeometry(16, true), 0)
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

func TestMoreTokensThanTheKernelsCountAreRefused(t *testing.T) {
	g, limits := pages.Geometry{PageTokens: 1 << 20}, batch.Limits{Rows: 2, Sequences: 2, Context: 1 << 30}
	w := newWork(limits, g, demand{group: 1, workers: [3]int{1}, blockUnits: [3]int{1}})
	long := numberedChunk(g, 1<<30-1, 1)
	if err := w.plan(&batch.Step{Chunks: []batch.Chunk{long}}, 1); err != nil {
		t.Error(err)
	}
	if w.plan(&batch.Step{Chunks: []batch.Chunk{long, long}}, 2) == nil {
		t.Error("2^31 tokens were planned")
	}
}
