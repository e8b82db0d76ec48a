package sim

import "math"

// sharedMemory is the shared memory of the running block. Time counts on from block
// to block, so that a new block has no cells to clear.
type sharedMemory struct {
	cells                   []cell
	bytes                   int64
	now, lastBarrier, start uint32
	// updates has each cell's atomic additions, where its flag says so.
	updates []mark

	// The rest is for kernels with Hopper ops. A signal orders some warps and not
	// others, so readsBy takes the place of the cells' reads, with a mark for each warp.
	readsBy [][]mark
	// pins counts the products in flight that read each vector.
	pins    []uint16
	signals []*signal
}

// cell is a word, with the last accesses to it.
type cell struct {
	value           uint32
	written, read   uint32 // times
	writer, readers agent
}

const vectorCells = 4

// Flags that are joined with a cell's writer.
const (
	updated      agent = 0x4000
	copyInFlight agent = 0x8000
)

func (c *cell) lastWrite() mark { return mark{c.written, c.writer &^ (updated | copyInFlight)} }

func (s *sharedMemory) startBlock(f *function) {
	bytes := f.source.SharedBytes
	if bytes/4 > len(s.cells) || s.now > math.MaxInt32 {
		*s = sharedMemory{cells: make([]cell, bytes/4), updates: make([]mark, bytes/4), pins: make([]uint16, bytes/4/vectorCells+1)}
	}
	s.now++
	s.bytes, s.start, s.lastBarrier = int64(bytes), s.now, s.now
	if f.hopper {
		for len(s.readsBy) < len(f.warps) {
			// The skew keeps a cell's marks out of one set of the host's cache.
			skew := 8 * len(s.readsBy)
			s.readsBy = append(s.readsBy, make([]mark, skew+len(s.cells))[skew:])
		}
		clear(s.pins)
		s.signals = nil
	}
}

// sharedCells checks the bounds and alignment of an access to shared memory, and returns its first cell.
func (w *warp) sharedCells(lane int, offset uint32, imm, words int) int {
	at, size := int64(int32(offset))+int64(imm), int64(4*words)
	if at < 0 || at+size > w.shared.bytes || at&(size-1) != 0 {
		kind := "out-of-bounds"
		if at&(size-1) != 0 {
			kind = "misaligned"
		}
		w.fail(lane, "%s access of %d bytes at offset %d of %d bytes of shared memory", kind, size, at, w.shared.bytes)
	}
	return int(at >> 2)
}

// readCell reads for the lane's thread, or for the whole warp.
func (w *warp) readCell(i, lane int, by agent) uint32 {
	s := w.shared
	c := &s.cells[i]
	if c.written < s.start || c.written >= s.lastBarrier || c.writer >= updated {
		w.requireValue(i, lane, by)
	}
	switch {
	case w.hopper:
		own := &s.readsBy[w.whole()][i]
		*own = w.merge(*own, by)
	case c.read < s.lastBarrier:
		c.read, c.readers = s.now, by
	case c.readers != severalWarps:
		m := w.merge(mark{c.read, c.readers}, by)
		c.read, c.readers = m.at, m.by
	}
	return c.value
}

func (w *warp) writeCell(i, lane int, value uint32) {
	s, by := w.shared, w.thread(lane)
	c := &s.cells[i]
	if c.written >= s.lastBarrier || c.written >= s.start && c.writer >= updated {
		w.requireWrites(i, lane, by, "write")
	}
	if w.hopper || c.read >= s.lastBarrier {
		w.requireReads(i, lane, "write")
	}
	c.value, c.written, c.writer = value, s.now, by
}

func (w *warp) requireWritten(i, lane int) {
	if w.shared.cells[i].written < w.shared.start {
		w.fail(lane, "uninitialised read of shared memory at offset %d: no write comes before it, or no barrier or signal after the write", 4*i)
	}
}

func (w *warp) requireValue(i, lane int, by agent) {
	w.requireWritten(i, lane)
	w.requireWrites(i, lane, by, "read")
}

// requireWrites refuses an access that does not follow the cell's write and additions.
func (w *warp) requireWrites(i, lane int, by agent, access string) {
	w.requireStore(i, lane, by, access)
	if w.shared.cells[i].writer&updated != 0 {
		w.requireOrder(i, lane, by, w.shared.updates[i], access, "an atomic addition")
	}
}

func (w *warp) requireStore(i, lane int, by agent, access string) {
	c := &w.shared.cells[i]
	switch m := c.lastWrite(); {
	case c.writer&copyInFlight == 0:
		w.requireOrder(i, lane, by, m, access, "a write")
	case m.by >= w.firstSignal():
		w.fail(lane, "race on shared memory: %s before a wait for the signal of its bulk copy, at offset %d", access, 4*i)
	default:
		w.fail(lane, "race on shared memory: %s before %s has waited for its cp.async, or any for its signal, at offset %d",
			access, w.name(m.by), 4*i)
	}
}

// requireReads refuses a change that does not follow all reads of the cell.
func (w *warp) requireReads(i, lane int, access string) {
	s := w.shared
	if !w.hopper {
		w.requireOrder(i, lane, w.thread(lane), mark{s.cells[i].read, s.cells[i].readers}, access, "a read")
		return
	}
	if s.pins[i/vectorCells] != 0 {
		w.fail(lane, "race on shared memory: %s at offset %d, which a product in flight may still read", access, 4*i)
	}
	seen := w.clocks[lane].seen
	for _, reads := range s.readsBy[:len(w.warps)] {
		if m := reads[i]; m.at >= s.lastBarrier && m.at >= seen.of(m.by) {
			w.requireOrder(i, lane, w.thread(lane), m, access, "a read")
		}
	}
}

func (w *warp) requireOrder(i, lane int, by agent, earlier mark, access, kind string) {
	if (earlier.by != by || by < firstThread) && !w.follows(lane, earlier) {
		w.fail(lane, "race on shared memory: %s after %s by %s, with no barrier or signal between, at offset %d",
			access, kind, w.name(earlier.by), 4*i)
	}
}

func loadShared(words int) warpOp {
	return func(w *warp, in *instr) {
		offsets := w.in(in, 0)
		for m := w.mask; m != 0; m &= m - 1 {
			lane := lowest(m)
			first := w.sharedCells(lane, offsets[lane], in.imm, words)
			for i := range words {
				w.out(in, i)[lane] = w.readCell(first+i, lane, w.thread(lane))
			}
		}
	}
}

func storeShared(words int) warpOp {
	return func(w *warp, in *instr) {
		offsets := w.in(in, 0)
		for m := w.mask; m != 0; m &= m - 1 {
			lane := lowest(m)
			first := w.sharedCells(lane, offsets[lane], in.imm, words)
			for i := range words {
				w.writeCell(first+i, lane, w.in(in, 1+i)[lane])
			}
		}
	}
}

// atomicAddShared races with loads and stores, but not with its own kind.
func atomicAddShared(w *warp, in *instr) {
	const access = "atomic addition"
	s := w.shared
	for m := w.mask; m != 0; m &= m - 1 {
		lane := lowest(m)
		i := w.sharedCells(lane, w.in(in, 0)[lane], in.imm, 1)
		w.requireWritten(i, lane)
		w.requireStore(i, lane, w.thread(lane), access)
		w.requireReads(i, lane, access)
		c := &s.cells[i]
		if c.writer&updated == 0 {
			s.updates[i] = mark{}
		}
		s.updates[i], w.out(in, 0)[lane] = w.merge(s.updates[i], w.thread(lane)), c.value
		c.value, c.writer = c.value+w.in(in, 1)[lane], c.writer|updated
	}
}
