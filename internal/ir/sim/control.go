package sim

// The steps that loops and branches become. A frame is a register that holds
// the mask from outside.

func saveMask(w *warp, in *instr) { w.out(in, 0)[0] = w.mask }

func restoreMask(w *warp, in *instr) { w.mask = w.out(in, 0)[0] }

// narrow goes on with the given lanes, or jumps if there are none.
func (w *warp) narrow(in *instr, mask uint32) {
	if w.mask = mask; mask == 0 {
		w.next = in.imm
	}
}

func enterThen(w *warp, in *instr) {
	saveMask(w, in)
	w.narrow(in, w.mask&w.in(in, 0)[0])
}

func enterElse(w *warp, in *instr) { w.narrow(in, w.out(in, 0)[0]&^w.in(in, 0)[0]) }

func testLoop(w *warp, in *instr) {
	w.narrow(in, w.mask&where(w.in(in, 0), w.in(in, 1), func(x, y uint32) bool { return int32(x) < int32(y) }))
}

func repeatLoop(w *warp, in *instr) {
	index, step := w.out(in, 0), w.in(in, 0)
	stuck := where(index, step, func(x, y uint32) bool { return int32(x+y) <= int32(x) })
	if stuck &= w.mask; stuck != 0 {
		lane := lowest(stuck)
		w.fail(lane, "a step of %d does not advance the index %d", int32(step[lane]), int32(index[lane]))
	}
	each(index, index, step, func(x, y uint32) uint32 { return x + y })
	w.next = in.imm
}

func moveWords(w *warp, in *instr) {
	to, from := w.out(in, 0), w.in(in, 0)
	if w.mask == allLanes {
		*to = *from
		return
	}
	for m := w.mask; m != 0; m &= m - 1 {
		to[lowest(m)] = from[lowest(m)]
	}
}

func movePredicate(w *warp, in *instr) {
	to := w.out(in, 0)
	to[0] = to[0]&^w.mask | w.in(in, 0)[0]&w.mask
}

func barrier(w *warp, in *instr) {
	w.requireAllLanes("barrier")
	w.barrier, w.running = in, false
}
