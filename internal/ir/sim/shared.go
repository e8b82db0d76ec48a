package sim

import (
	"fmt"
	"math"
)

// sharedMemory is the shared memory of the running block. A phase is the time
// between two barriers. Phases count on from block to block, so that a new
// block has nothing to clear.
type sharedMemory struct {
	cells             []cell
	bytes             int64
	phase, firstPhase uint32
}

// cell is a word, with the last accesses to it.
type cell struct {
	value           uint32
	written, read   uint32 // phases
	writer, readers uint16 // threads
}

// What a cell holds in place of a thread.
const (
	severalThreads = 0x4000
	copyInFlight   = 0x8000 // joined with the thread that started the copy
)

func (s *sharedMemory) startBlock(bytes int) {
	if bytes/4 > len(s.cells) || s.phase > math.MaxInt32 {
		*s = sharedMemory{cells: make([]cell, bytes/4)}
	}
	s.phase++
	s.bytes, s.firstPhase = int64(bytes), s.phase
}

// sharedCells checks the bounds and alignment of an access to shared memory.
func (w *warp) sharedCells(lane int, offset uint32, imm, words int) []cell {
	at, size := int64(int32(offset))+int64(imm), int64(4*words)
	if at < 0 || at+size > w.shared.bytes || at&(size-1) != 0 {
		kind := "out-of-bounds"
		if at&(size-1) != 0 {
			kind = "misaligned"
		}
		w.fail(lane, "%s access of %d bytes at offset %d of %d bytes of shared memory", kind, size, at, w.shared.bytes)
	}
	return w.shared.cells[at>>2:][:words]
}

func (w *warp) readCell(c *cell, lane int, thread uint16) uint32 {
	s := w.shared
	if c.written < s.firstPhase || c.writer >= copyInFlight || c.written == s.phase && c.writer != thread {
		w.refuse(c, lane, "read")
	}
	if c.read == s.phase && c.readers != thread {
		thread = severalThreads
	}
	c.read, c.readers = s.phase, thread
	return c.value
}

func (w *warp) writeCell(c *cell, lane int, value uint32) {
	s, thread := w.shared, uint16(w.first+lane)
	if c.written >= s.firstPhase && c.writer >= copyInFlight || c.written == s.phase && c.writer != thread {
		w.refuse(c, lane, "write")
	}
	if c.read == s.phase && c.readers != thread {
		w.fail(lane, "race on shared memory: write after a read by %s, with no barrier between", nameThread(c.readers))
	}
	c.value, c.written, c.writer = value, s.phase, thread
}

// refuse explains why the cell's last write, or the lack of one, forbids an access.
func (w *warp) refuse(c *cell, lane int, access string) {
	switch {
	case c.written < w.shared.firstPhase:
		w.fail(lane, "uninitialised read of shared memory: no write comes before it, or no barrier after the write")
	case c.writer >= copyInFlight:
		w.fail(lane, "race on shared memory: %s before %s has waited for its cp.async", access, nameThread(c.writer-copyInFlight))
	}
	w.fail(lane, "race on shared memory: %s after a write by %s, with no barrier between", access, nameThread(c.writer))
}

func nameThread(thread uint16) string {
	if thread == severalThreads {
		return "several threads"
	}
	return fmt.Sprint("thread ", thread)
}

func loadShared(words int) warpOp {
	return func(w *warp, in *instr) {
		offsets := w.in(in, 0)
		for m := w.mask; m != 0; m &= m - 1 {
			lane := lowest(m)
			cells := w.sharedCells(lane, offsets[lane], in.imm, words)
			for i := range cells {
				w.out(in, i)[lane] = w.readCell(&cells[i], lane, uint16(w.first+lane))
			}
		}
	}
}

func storeShared(words int) warpOp {
	return func(w *warp, in *instr) {
		offsets := w.in(in, 0)
		for m := w.mask; m != 0; m &= m - 1 {
			lane := lowest(m)
			cells := w.sharedCells(lane, offsets[lane], in.imm, words)
			for i := range cells {
				w.writeCell(&cells[i], lane, w.in(in, 1+i)[lane])
			}
		}
	}
}
