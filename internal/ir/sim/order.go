package sim

import (
	"fmt"
	"iter"
	"slices"
)

// An agent accesses shared memory. The warps come first, each standing for several of
// its lanes, then the threads, and then the signals, each standing for its bulk copies.
type agent uint16

const (
	firstThread  agent = 32
	severalWarps agent = 0x2000
)

// mark is an access. Time passes at each step that orders accesses.
type mark struct {
	at uint32
	by agent
}

// times holds a time for each agent, or nothing for zero.
type times []uint32

func (t times) of(who agent) uint32 {
	if int(who) < len(t) {
		return t[who]
	}
	return 0
}

func (t *times) raise(who agent, to uint32) {
	t.reserve(int(who) + 1)
	(*t)[who] = max((*t)[who], to)
}

func (t *times) reserve(agents int) { *t = append(*t, make(times, max(agents-len(*t), 0))...) }

func (t *times) join(other times) {
	t.reserve(len(other))
	for who, at := range other {
		(*t)[who] = max((*t)[who], at)
	}
}

// clock is a vector clock: what has reached a thread through signals. Lanes share a
// clock, so one that they hold never changes.
type clock struct {
	// An agent's accesses before its time in seen have happened. Those before its
	// time in fenced, or before allFenced, have passed a ProxyFence as well.
	seen, fenced times
	allFenced    uint32
}

func (c *clock) join(other *clock) {
	c.seen.join(other.seen)
	c.fenced.join(other.fenced)
	c.allFenced = max(c.allFenced, other.allFenced)
}

func (c *clock) clone() *clock {
	return &clock{slices.Clone(c.seen), slices.Clone(c.fenced), c.allFenced}
}

func (w *warp) thread(lane int) agent { return firstThread + agent(w.first+lane) }
func (w *warp) whole() agent          { return agent(w.first / lanes) }
func (w *warp) holds(who agent) bool  { return who-w.thread(0) < lanes || who == w.whole() }

func (f *function) firstSignal() agent { return firstThread + agent(f.source.Threads) }

func (f *function) name(who agent) string {
	switch {
	case who < firstThread:
		return fmt.Sprint("several threads of warp ", who)
	case who < f.firstSignal():
		return fmt.Sprint("thread ", who-firstThread)
	case who == severalWarps:
		return "several threads"
	}
	return "a bulk copy"
}

// follows reports whether an access happens before all that the lane does next.
func (w *warp) follows(lane int, m mark) bool {
	return m.at < w.shared.lastBarrier || m.at < w.lastWarpBarrier && w.holds(m.by) || m.at < w.clocks[lane].seen.of(m.by)
}

// merge returns one mark for an earlier access and one that this warp makes now.
func (w *warp) merge(earlier mark, by agent) mark {
	switch {
	case earlier.at < w.shared.lastBarrier || earlier.by == by:
	case !w.holds(earlier.by):
		by = severalWarps
	case earlier.at >= w.lastWarpBarrier:
		by = w.whole()
	}
	return mark{w.shared.now, by}
}

// clocksOf yields each clock that the lanes of mask hold, with the lanes that hold it.
func (w *warp) clocksOf(mask uint32) iter.Seq2[*clock, uint32] {
	return func(yield func(*clock, uint32) bool) {
		for rest := mask; rest != 0; {
			c, holders := w.clocks[lowest(rest)], uint32(0)
			for m := rest; m != 0; m &= m - 1 {
				if w.clocks[lowest(m)] == c {
					holders |= 1 << lowest(m)
				}
			}
			if rest &^= holders; !yield(c, holders) {
				return
			}
		}
	}
}

func (w *warp) setClocks(mask uint32, c *clock) {
	for m := mask; m != 0; m &= m - 1 {
		w.clocks[lowest(m)] = c
	}
}

// addOwn raises t over the warp's own accesses that the lanes of mask follow.
func (w *warp) addOwn(t *times, mask uint32) {
	w.shared.now++
	for lane := lanes - 1; lane >= 0; lane-- {
		t.raise(w.thread(lane), max(w.lastWarpBarrier, w.shared.now*(mask>>lane&1)))
	}
	t.raise(w.whole(), slices.Min((*t)[w.thread(0):][:lanes]))
}

// release adds to c all that the lanes of mask follow.
func (w *warp) release(mask uint32, c *clock) {
	for own := range w.clocksOf(mask) {
		c.join(own)
	}
	w.addOwn(&c.seen, mask)
}

func (w *warp) acquire(mask uint32, c *clock) {
	for own, holders := range w.clocksOf(mask) {
		joined := own.clone()
		joined.join(c)
		w.setClocks(holders, joined)
	}
}

func warpBarrier(w *warp, _ *instr) {
	w.requireAllLanes("warp barrier")
	w.shared.now++
	w.lastWarpBarrier = w.shared.now
	if !w.hopper {
		return
	}
	for c := range w.clocksOf(allLanes) {
		if c != w.clocks[0] {
			w.acquire(1, c)
		}
	}
	w.setClocks(allLanes, w.clocks[0])
}

// passBarrier orders everything so far. It fences only what some thread has fenced.
func (f *function) passBarrier() {
	s := &f.device.shared
	s.now++
	s.lastBarrier = s.now
	if !f.hopper {
		return
	}
	joined := &clock{}
	for i := range f.warps {
		for c := range f.warps[i].clocksOf(allLanes) {
			joined.join(c)
		}
		f.warps[i].setClocks(allLanes, joined)
	}
}

func proxyFence(w *warp, _ *instr) {
	for own, holders := range w.clocksOf(w.mask) {
		c := own.clone()
		c.allFenced = w.shared.lastBarrier
		c.fenced.join(c.seen)
		w.addOwn(&c.fenced, holders)
		w.setClocks(holders, c)
	}
}
