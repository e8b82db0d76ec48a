package sim

import (
	"fmt"
	"strings"
)

// stall is the fault that a stalled warp becomes if no other can go on.
type stall struct {
	lane   int
	format string
	args   []any
}

// stall stops the warp, which tries the step again on its next turn.
func (w *warp) stall(lane int, format string, args ...any) {
	w.stalled, w.running = &stall{lane, format, args}, false
}

// noSignals is the clock of a thread that has waited for none.
var noSignals = &clock{}

func (w *warp) start() {
	w.next, w.mask, w.barrier, w.stalled = 0, allLanes, nil, nil
	if w.overlaps {
		w.early = allLanes
	}
	w.lastWarpBarrier, w.groupTrace, w.registers = 0, 0, startingRegisters(w.source)
	w.setClocks(allLanes, noSignals)
	w.copies.reset()
	w.products.reset()
}

// runBlock runs the warps from barrier to barrier, until all end.
func (f *function) runBlock() {
	f.device.shared.startBlock(f)
	f.spareRegisters = 0
	for i := range f.warps {
		f.warps[i].start()
	}
	for f.runToBarrier(); f.commonBarrier() != nil; f.runToBarrier() {
		f.passBarrier()
	}
	if f.hopper {
		f.requireCleanEnd()
	}
}

// runToBarrier runs each warp in turn as far as it can go, until none is stalled.
func (f *function) runToBarrier() {
	for i := range f.warps {
		f.warps[i].barrier = nil
	}
	for {
		before := f.progress
		var stalled *warp
		for i := range f.warps {
			w := &f.warps[i]
			if w.barrier == nil {
				w.run()
			}
			if stalled == nil && w.stalled != nil {
				stalled = w
			}
		}
		if stalled == nil {
			return
		}
		if f.progress == before {
			stalled.fail(stalled.stalled.lane, "deadlock: %s", f.describeStalls())
		}
	}
}

// describeStalls names the first thread at each step where some are stalled.
func (f *function) describeStalls() string {
	var reasons []string
	listed := map[int]bool{}
	for i := range f.warps {
		if w, s := &f.warps[i], f.warps[i].stalled; s != nil && !listed[w.next] {
			listed[w.next] = true
			reasons = append(reasons, fmt.Sprintf("for thread %d, %s", w.first+s.lane, fmt.Sprintf(s.format, s.args...)))
		}
	}
	return strings.Join(reasons, "; ")
}

// commonBarrier returns where all warps wait, or nil if all have ended.
func (f *function) commonBarrier() *instr {
	lead := &f.warps[0]
	for i := range f.warps {
		if w := &f.warps[i]; w.barrier != lead.barrier {
			if w.barrier == nil {
				w, lead = lead, w
			}
			w.fail(0, "divergent barrier: thread %d does not come to it", lead.first)
		}
	}
	return lead.barrier
}
