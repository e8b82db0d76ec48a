package paged

import (
	"fmt"
	"slices"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/runtime/kernel"
)

// Chunk is a sequence's new tokens in a step.
type Chunk struct {
	// Seat is the sequence's own, from its first step to its last.
	Seat int
	// Start is the position of the first new token: zero to begin a sequence, or else the number of
	// tokens that its earlier steps had.
	Start, Tokens int
	// Blocks has the block of each of the sequence's pages, up to the last new token's. They are its own.
	Blocks []int32
}

// step is what Prepare leaves for Attend. It has no rows until then.
type step struct {
	sequences, rows int
	// words and seated are reused, so that a step allocates nothing.
	words  []int32
	seated []bool
}

func (s *step) decodes() bool { return s.rows == s.sequences }

// inputWords counts the lengths, the seats, the first rows and the block tables, which lie in that order.
func (c *Cache) inputWords(sequences int) int { return 3*sequences + 1 + sequences*c.width }

// Prepare starts a step, whose rows are the chunks' tokens in order. Attend must follow for every
// layer. A step with one token in each chunk runs on decode, and any other on prefill. A step
// that is refused changes nothing.
func (c *Cache) Prepare(chunks []Chunk) error {
	rows, err := c.checkStep(chunks)
	if err != nil {
		return err
	}
	count := len(chunks)
	words := c.step.words[:c.inputWords(count)]
	lengths, seats, starts, tables := words, words[count:], words[2*count:], words[3*count+1:]
	starts[0] = 0
	for i, chunk := range chunks {
		c.lengths[chunk.Seat] = chunk.Start + chunk.Tokens
		lengths[i], seats[i], starts[i+1] = int32(chunk.Start+chunk.Tokens), int32(chunk.Seat), starts[i]+int32(chunk.Tokens)
		copy(tables[i*c.width:], chunk.Blocks[:c.pagesOf(chunk)])
	}
	c.step.sequences, c.step.rows = count, rows
	if err := c.dev.Write(c.inputs, asBytes(words)); err != nil {
		return err
	}
	if c.step.decodes() {
		return c.listDecode()
	}
	return c.listPrefill()
}

func (c *Cache) pagesOf(chunk Chunk) int {
	return ceilDiv(chunk.Start+chunk.Tokens, c.entry.PageTokens)
}

func (c *Cache) checkStep(chunks []Chunk) (rows int, _ error) {
	if c.owned == nil {
		return 0, errClosed
	}
	clear(c.step.seated)
	for i, chunk := range chunks {
		if err := c.checkChunk(chunk); err != nil {
			return 0, fmt.Errorf("chunk %d: %w", i, err)
		}
		c.step.seated[chunk.Seat], rows = true, rows+chunk.Tokens
	}
	if rows < 1 || rows > c.config.MaxRows {
		return 0, fmt.Errorf("the step has %d tokens, and must have from 1 to MaxRows, which is %d", rows, c.config.MaxRows)
	}
	return rows, nil
}

func (c *Cache) checkChunk(chunk Chunk) error {
	switch {
	case chunk.Seat < 0 || chunk.Seat >= c.config.Seats:
		return fmt.Errorf("there is no seat %d among %d", chunk.Seat, c.config.Seats)
	case c.step.seated[chunk.Seat]:
		return fmt.Errorf("an earlier chunk has seat %d too", chunk.Seat)
	case chunk.Start != 0 && chunk.Start != c.lengths[chunk.Seat]:
		return fmt.Errorf("it starts at %d, and seat %d holds %d tokens", chunk.Start, chunk.Seat, c.lengths[chunk.Seat])
	case chunk.Tokens < 1 || chunk.Tokens > c.config.MaxLength-chunk.Start:
		return fmt.Errorf("it has %d tokens from position %d, and must have some, within a MaxLength of %d", chunk.Tokens, chunk.Start, c.config.MaxLength)
	case len(chunk.Blocks) < c.pagesOf(chunk):
		return fmt.Errorf("it has %d blocks for %d pages", len(chunk.Blocks), c.pagesOf(chunk))
	}
	stray := func(block int32) bool { return block < 0 || int(block) >= c.config.Blocks }
	if i := slices.IndexFunc(chunk.Blocks[:c.pagesOf(chunk)], stray); i >= 0 {
		return fmt.Errorf("there is no block %d among %d", chunk.Blocks[i], c.config.Blocks)
	}
	return nil
}

func (c *Cache) input(word int) kernel.Ptr { return c.inputs.Add(4 * int64(word)) }

func (c *Cache) listDecode() error {
	count := c.step.sequences
	return c.kernels.listDecode.Launch(kernel.Grid{X: count}, generated.ListDecodeArgs{
		Lengths: c.input(0), Rings: c.input(count), BlockTables: c.input(3*count + 1), TableStride: int32(c.width), Width: int32(c.width),
		Sequences: int32(count), Blocks: int32(c.config.Blocks), RingCount: int32(c.config.Seats),
		PageTokens: int32(c.entry.PageTokens), SinkPages: int32(c.sinkPages), RecentPages: int32(c.recentPages),
		Places: c.places, RopePlaces: c.ropePlaces, Tables: c.tables, Jobs: c.jobs, Slots: c.slots,
		Segments: c.segments, Shares: c.shares, Workers: int32(c.workers), Window: int32(c.entry.Window),
	})
}

func (c *Cache) listPrefill() error {
	count := c.step.sequences
	return c.kernels.listPrefill.Launch(kernel.Grid{X: count}, generated.ListPrefillArgs{
		Lengths: c.input(0), Rings: c.input(count), BlockTables: c.input(3*count + 1), TableStride: int32(c.width), Width: int32(c.width),
		Sequences: int32(count), Blocks: int32(c.config.Blocks), RingCount: int32(c.config.Seats),
		PageTokens: int32(c.entry.PageTokens), SinkPages: int32(c.sinkPages), RecentPages: int32(c.recentPages),
		Places: c.places, RopePlaces: c.ropePlaces, Tables: c.tables, Jobs: c.jobs, Slots: c.slots,
		QueryStarts: c.input(2 * count), Rows: int32(c.step.rows), Tasks: c.tasks, Loads: c.loads, Saves: c.saves,
		Group: int32(c.entry.Group), BlockUnits: int32(c.kernels.prefill.Constants["block_units"]),
	})
}
