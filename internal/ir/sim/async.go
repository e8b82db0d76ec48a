package sim

// copyQueue holds a warp's asynchronous copies. A copy may land at any time
// from its start to the wait, so its cells count as written at both, and as
// untouchable in between.
type copyQueue struct {
	pending []asyncCopy
	// committed counts each thread's groups, and so numbers its open one.
	committed [lanes]int
}

type asyncCopy struct {
	cells       []cell
	lane, group int
	// signal is the first that waits for the copy, since the time arrived.
	signal  *signal
	arrived uint32
}

func (q *copyQueue) reset() { *q = copyQueue{pending: q.pending[:0]} }

func startCopy(w *warp, in *instr)  { w.startCopy(in, 16) }
func startCopy8(w *warp, in *instr) { w.startCopy(in, 8) }

func (w *warp) startCopy(in *instr, bytes uint32) {
	offsets, address, sizes := w.in(in, 0), w.longIn(in, 1), w.in(in, 3)
	for m := w.mask; m != 0; m &= m - 1 {
		lane := lowest(m)
		data := make([]uint32, 4)[:bytes/4]
		switch sizes[lane] {
		case 0:
		case bytes:
			w.readGlobal(lane, address.get(lane), data)
		default:
			w.fail(lane, "a copy reads 0 or %d bytes, not %d", bytes, sizes[lane])
		}
		first := w.sharedCells(lane, offsets[lane], in.imm, len(data))
		cells := w.shared.cells[first:][:len(data)]
		for i, x := range data {
			w.writeCell(first+i, lane, x)
			cells[i].writer |= copyInFlight
		}
		w.copies.pending = append(w.copies.pending, asyncCopy{cells: cells, lane: lane, group: w.copies.committed[lane]})
	}
}

func commitCopies(w *warp, _ *instr) {
	for m := w.mask; m != 0; m &= m - 1 {
		w.copies.committed[lowest(m)]++
	}
}

func awaitCopies(w *warp, in *instr) {
	w.landCopies(func(c *asyncCopy) bool { return w.mask>>c.lane&1 != 0 && c.group < w.copies.committed[c.lane]-in.imm })
}

// landCopies ends the copies that are due. One with a signal counts as written before
// its thread arrived there, so that the signal orders it.
func (w *warp) landCopies(due func(*asyncCopy) bool) {
	q := &w.copies
	rest := q.pending[:0]
	for i := range q.pending {
		switch c := &q.pending[i]; {
		case !due(c):
			rest = append(rest, *c)
		case c.signal != nil:
			land(c.cells, c.arrived)
		default:
			land(c.cells, w.shared.now)
		}
	}
	q.pending = rest
}

func land(cells []cell, at uint32) {
	for i := range cells {
		cells[i].written, cells[i].writer = at, cells[i].writer&^copyInFlight
	}
}
