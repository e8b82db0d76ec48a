package attend

import (
	"fmt"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/pages"
	"github.com/kerf/kerf/runtime/kernel"
)

// recordWords is the size of a segment and of a task. Every list starts at a
// multiple of it.
const recordWords = 8

// work holds a step's work lists, as the kernels' parameters describe them, in one
// buffer. The lists up to tables lie at offsets that depend on the row count alone.
type work struct {
	limits            batch.Limits
	geometry          pages.Geometry
	workers           int
	group, blockUnits int

	words                           []int32
	places, slots, shares, segments list
	tables, jobs, tasks             list

	rows, decodes, usedSlots int
	chunks                   []chunkWork
}

// list is a number of records from a word of the buffer on.
type list struct{ start, count int }

// chunkWork is where a chunk's row, and its exact and cold pages in tables, start.
type chunkWork struct {
	*batch.Chunk
	row         int
	exact, cold list
}

func newWork(limits batch.Limits, pageTokens, workers, group, blockUnits int) *work {
	w := &work{limits: limits, workers: workers, group: group, blockUnits: blockUnits}
	const lists = 7
	rowLists := 3 * 2 * limits.Rows // places, slots and jobs
	tables := 2 * limits.Sequences * ceilDiv(limits.Context, pageTokens)
	tasks := limits.Sequences + (limits.Rows/kernel.TileTokens+2*limits.Sequences)*group/blockUnits
	w.words = make([]int32, 0, rowLists+2*workers+tables+recordWords*(w.maxSlots()+tasks+lists))
	w.chunks = make([]chunkWork, 0, limits.Sequences)
	return w
}

// maxSlots bounds the partial results of a step: a segment ends only where a row or
// a worker's share does.
func (w *work) maxSlots() int { return w.workers + w.limits.Rows }

func (w *work) plan(step *batch.Step, rows int) error {
	if err := w.check(step, rows); err != nil {
		return err
	}
	w.words, w.chunks = w.words[:0], w.chunks[:0]
	w.rows, w.decodes, w.usedSlots = rows, 0, 0
	w.places, w.slots = w.reserve(2*rows), w.reserve(2*rows)
	w.shares = w.reserve(2 * w.workers)
	w.segments = w.reserve(recordWords * (w.workers + min(rows, w.limits.Sequences)))

	w.tables = w.reserve(0)
	row := 0
	for i := range step.Chunks {
		w.addChunk(&step.Chunks[i], row)
		row += len(step.Chunks[i].Tokens)
	}
	for ; row < rows; row++ {
		w.set(w.places, row, 0, int(pages.None))
	}
	w.planDecode()
	w.planJobs()
	w.planPrefill()
	return nil
}

func (w *work) check(step *batch.Step, rows int) error {
	if rows < max(step.Rows(), 1) || rows > w.limits.Rows || len(step.Chunks) > w.limits.Sequences {
		return fmt.Errorf("a step of %d sequences in %d rows is outside the limits %+v", len(step.Chunks), rows, w.limits)
	}
	for i := range step.Chunks {
		if c := &step.Chunks[i]; len(c.Tokens) == 0 || c.Start+len(c.Tokens) > w.limits.Context {
			return fmt.Errorf("a chunk of %d tokens at position %d is outside the limits %+v", len(c.Tokens), c.Start, w.limits)
		}
	}
	return nil
}

// reserve starts a list with that many words of zeros.
func (w *work) reserve(words int) list {
	used, start := len(w.words), ceilDiv(len(w.words), recordWords)*recordWords
	w.words = w.words[:start+words]
	clear(w.words[used:])
	return list{start: start}
}

// set writes record index of a list whose records have as many words as there are fields.
func (w *work) set(l list, index int, fields ...int) {
	for i, field := range fields {
		w.words[l.start+index*len(fields)+i] = int32(field)
	}
}

// push adds a record to the last list.
func (w *work) push(l *list, fields ...int) {
	w.words = w.words[:len(w.words)+len(fields)]
	w.set(*l, l.count, fields...)
	l.count++
}

// addPages appends runs of pages to tables, and returns their place in it.
func (w *work) addPages(runs ...[]int32) list {
	start := len(w.words)
	for _, run := range runs {
		w.words = append(w.words, run...)
	}
	return list{start: start - w.tables.start, count: len(w.words) - start}
}

// addChunk lists a chunk's rows and pages. Decode gets just the pages that it reads,
// and prefill the tables by page number.
func (w *work) addChunk(c *batch.Chunk, row int) {
	pageTokens := w.geometry.PageTokens
	for i := range c.Tokens {
		w.set(w.places, row+i, c.Start+i, int(c.Exact[(c.Start+i)/pageTokens]))
	}
	last := c.Start + len(c.Tokens) - 1
	exact := c.Exact[:last/pageTokens+1]
	first, end := w.geometry.ColdRange(last)
	cw := chunkWork{Chunk: c, row: row}
	if len(c.Tokens) == 1 {
		w.decodes++
		cw.exact, cw.cold = w.addPages(exact[:first], exact[end:]), w.addPages(c.Cold[first:end])
	} else {
		cw.exact, cw.cold = w.addPages(exact), w.addPages(c.Cold[:end])
	}
	w.chunks = append(w.chunks, cw)
}

func (w *work) planJobs() {
	w.jobs = w.reserve(0)
	for _, c := range w.chunks {
		first, end := w.geometry.Filled(c.Start, len(c.Tokens))
		for page := first; page < end; page++ {
			w.push(&w.jobs, int(c.Exact[page]), int(c.Cold[page]))
		}
	}
}

func (w *work) planPrefill() {
	w.tasks = w.reserve(0)
	for _, c := range w.chunks {
		if len(c.Tokens) == 1 {
			continue
		}
		end := c.Start + len(c.Tokens)
		firstUnit, endUnit := c.Start/kernel.TileTokens*w.group, ceilDiv(end, kernel.TileTokens)*w.group
		// Later rows see more, so they start first and the short tasks fill the gaps.
		for task := ceilDiv(endUnit-firstUnit, w.blockUnits) - 1; task >= 0; task-- {
			w.push(&w.tasks, c.row, w.usedSlots, c.Start, end, firstUnit+task*w.blockUnits, c.exact.start, c.cold.start, 0)
		}
		for i := range c.Tokens {
			w.set(w.slots, c.row+i, w.usedSlots, w.usedSlots+1)
			w.usedSlots++
		}
	}
}
