package sim

import "iter"

const (
	// sharedBase is the address of offset 0, as on an H100.
	sharedBase = 1024
	// maxSignalCount bounds a signal's arrivals and bytes.
	maxSignalCount = 1<<20 - 1
	// signalTag is a signal's second word, and its first is its index.
	signalTag = 0x6d626172
)

// signal is an mbarrier. Copies count as done at once, but stay untouchable until a
// thread has waited for their phase.
type signal struct {
	self                agent
	count, missing, due int // due is in bytes
	phase               int
	// unobserved says that no thread has waited for the last phase.
	unobserved bool
	// gathered is what the arrivals so far follow, and ended what those of earlier phases do.
	gathered clock
	ended    *clock
	copies   [][]cell
}

func initSignal(w *warp, in *instr) {
	s := w.shared
	for m := w.mask; m != 0; m &= m - 1 {
		lane := lowest(m)
		first, count := w.sharedCells(lane, w.in(in, 0)[lane], in.imm, 2), int(w.in(in, 1)[lane])
		if count < 1 || count > maxSignalCount {
			w.fail(lane, "a signal cannot count %d arrivals", count)
		}
		w.writeCell(first, lane, uint32(len(s.signals)))
		w.writeCell(first+1, lane, signalTag)
		s.signals = append(s.signals, &signal{self: w.firstSignal() + agent(len(s.signals)), count: count, missing: count, ended: &clock{}})
	}
}

func (w *warp) signalAt(lane int, offset uint32, imm int) *signal {
	first := w.sharedCells(lane, offset, imm, 2)
	index, tag := w.readCell(first, lane, w.thread(lane)), w.readCell(first+1, lane, w.thread(lane))
	if tag != signalTag || int(index) >= len(w.shared.signals) {
		w.fail(lane, "there is no signal at offset %d of shared memory", 4*first)
	}
	return w.shared.signals[index]
}

// signals yields each signal that the step names, with the lanes that name it.
func (w *warp) signals(in *instr) iter.Seq2[*signal, uint32] {
	return func(yield func(*signal, uint32) bool) {
		offsets := w.in(in, 0)
		for rest := w.mask; rest != 0; {
			lane := lowest(rest)
			same := rest & where(offsets, offsets, func(x, _ uint32) bool { return x == offsets[lane] })
			if rest &^= same; !yield(w.signalAt(lane, offsets[lane], in.imm), same) {
				return
			}
		}
	}
}

// count takes arrivals off the phase in progress, and adds to its bytes.
func (w *warp) count(lane int, s *signal, arrivals, bytes int) {
	s.missing, s.due = s.missing-arrivals, s.due+bytes
	switch {
	case s.unobserved:
		w.fail(lane, "a signal starts its next phase before any thread has waited for phase %d", s.phase-1)
	case s.missing < 0:
		w.fail(lane, "a signal gets more than its %d arrivals while %d bytes are due", s.count, s.due)
	case max(s.due, -s.due) > maxSignalCount:
		w.fail(lane, "a signal cannot count %d bytes", s.due)
	case s.missing == 0 && s.due == 0:
		s.phase, s.missing, s.unobserved, s.ended = s.phase+1, s.count, true, s.gathered.clone()
		w.progress++
	}
}

func arrive(expecting bool) warpOp {
	return func(w *warp, in *instr) {
		for s, mask := range w.signals(in) {
			w.release(mask, &s.gathered)
			for m := mask; m != 0; m &= m - 1 {
				bytes := 0
				if expecting {
					bytes = int(w.in(in, 1)[lowest(m)])
				}
				w.count(lowest(m), s, 1, bytes)
			}
		}
	}
}

func arriveAfterCopies(w *warp, in *instr) {
	for s, mask := range w.signals(in) {
		for i := range w.copies.pending {
			if c := &w.copies.pending[i]; c.signal == nil && mask>>c.lane&1 != 0 {
				c.signal, c.arrived = s, w.shared.now
			}
		}
	}
	arrive(false)(w, in)
}

func awaitSignal(w *warp, in *instr) {
	for s, mask := range w.signals(in) {
		for m := mask; m != 0; m &= m - 1 {
			switch parity := w.in(in, 1)[lowest(m)]; {
			case parity > 1:
				w.fail(lowest(m), "a parity is 0 or 1, not %d", parity)
			case int(parity) == s.phase%2:
				w.stall(lowest(m), "phase %d of a signal lacks %d of %d arrivals and %d bytes", s.phase, s.missing, s.count, s.due)
				return
			}
		}
		if s.unobserved {
			w.observe(s)
		}
		w.acquire(mask, s.ended)
	}
}

// observe lands the copies of the phase that has ended.
func (f *function) observe(s *signal) {
	shared := &f.device.shared
	for i := range f.warps {
		f.warps[i].landCopies(func(c *asyncCopy) bool { return c.signal == s })
	}
	for _, cells := range s.copies {
		land(cells, shared.now)
	}
	shared.now++
	s.ended.seen.raise(s.self, shared.now)
	s.gathered.seen.raise(s.self, shared.now)
	s.copies, s.unobserved = nil, false
}

func bulkCopy(w *warp, in *instr) {
	for m := w.mask; m != 0; m &= m - 1 {
		lane := lowest(m)
		offset, address, bytes := w.in(in, 0)[lane], w.longIn(in, 1).get(lane), int(w.in(in, 3)[lane])
		if bytes == 0 || bytes%16 != 0 {
			w.fail(lane, "a bulk copy moves a positive multiple of 16 bytes, not %d", bytes)
		}
		s := w.signalAt(lane, w.in(in, 4)[lane]-sharedBase, 0)
		var data [vectorCells]uint32
		for done := 0; done < bytes; done += 16 {
			w.readGlobal(lane, address+uint64(done), data[:])
			first := w.sharedCells(lane, offset, in.imm+done, len(data))
			for i, x := range data {
				w.writeCell(first+i, lane, x)
				w.shared.cells[first+i].writer = s.self | copyInFlight
			}
		}
		s.copies = append(s.copies, w.shared.cells[w.sharedCells(lane, offset, in.imm, 1):][:bytes/4])
		w.count(lane, s, 0, -bytes)
	}
}
