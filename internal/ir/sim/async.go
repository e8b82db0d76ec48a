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
}

func (q *copyQueue) reset() { *q = copyQueue{pending: q.pending[:0]} }

func startCopy(w *warp, in *instr) {
	offsets, address, sizes := w.in(in, 0), w.longIn(in, 1), w.in(in, 3)
	for m := w.mask; m != 0; m &= m - 1 {
		lane := lowest(m)
		var data [4]uint32
		switch sizes[lane] {
		case 0:
		case 16:
			w.readGlobal(lane, address.get(lane), data[:])
		default:
			w.fail(lane, "a copy reads 0 or 16 bytes, not %d", sizes[lane])
		}
		cells := w.sharedCells(lane, offsets[lane], in.imm, len(data))
		for i, x := range data {
			w.writeCell(&cells[i], lane, x)
			cells[i].writer |= copyInFlight
		}
		w.copies.pending = append(w.copies.pending, asyncCopy{cells, lane, w.copies.committed[lane]})
	}
}

func commitCopies(w *warp, _ *instr) {
	for m := w.mask; m != 0; m &= m - 1 {
		w.copies.committed[lowest(m)]++
	}
}

func awaitCopies(w *warp, in *instr) {
	q := &w.copies
	rest := q.pending[:0]
	for _, c := range q.pending {
		if w.mask>>c.lane&1 == 0 || c.group >= q.committed[c.lane]-in.imm {
			rest = append(rest, c)
			continue
		}
		for i := range c.cells {
			c.cells[i].written = w.shared.phase
			c.cells[i].writer &^= copyInFlight
		}
	}
	q.pending = rest
}
