package sim

import "github.com/kerf/kerf/internal/ir"

const (
	groupWarps = ir.GroupThreads / lanes
	// The registers of a multiprocessor, and those that a thread can have.
	registerFile = 1 << 16
	registerStep = 8
	minRegisters = 24
	maxRegisters = 256
)

// groupStep notes a step that the four warps of a group must take in the same order.
func (w *warp) groupStep() {
	w.requireAllLanes("warpgroup op")
	if w.first/ir.GroupThreads >= w.source.Threads/ir.GroupThreads {
		w.fail(0, "the block ends within this warpgroup")
	}
	const prime = 0x100000001b3
	w.groupTrace = w.groupTrace*prime + uint64(w.next)
}

// requireCleanEnd refuses what a block with Hopper ops must not leave behind.
func (f *function) requireCleanEnd() {
	for i := range f.warps {
		w, lead := &f.warps[i], &f.warps[i-i%groupWarps]
		if w.groupTrace != lead.groupTrace {
			w.fail(0, "divergent warpgroup: thread %d has run other warpgroup ops", lead.first)
		}
		if len(w.products.pending) > 0 {
			w.fail(0, "the warp ends with products in flight")
		}
	}
	for _, s := range f.device.shared.signals {
		if len(s.copies) > 0 {
			f.warps[0].fail(0, "the block ends before a wait for a bulk copy, which could land in the next block")
		}
	}
}

// startingRegisters is what the launch bounds leave for each thread.
func startingRegisters(k *ir.Kernel) int {
	return min(registerFile/(k.Threads*max(k.MinBlocks, 1))&^(registerStep-1), maxRegisters)
}

// setRegisters is setmaxnreg. A warp can only take what others of its block have given up.
func setRegisters(grow bool) warpOp {
	return func(w *warp, in *instr) {
		more := in.imm - w.registers
		if in.imm < minRegisters || in.imm > maxRegisters || in.imm%registerStep != 0 || more != 0 && more > 0 != grow {
			w.fail(0, "this op cannot change %d registers to %d", w.registers, in.imm)
		}
		if more > w.spareRegisters {
			w.stall(0, "it wants %d more registers for each thread, and %d were given up", more, w.spareRegisters)
			return
		}
		w.groupStep()
		w.registers, w.spareRegisters = in.imm, w.spareRegisters-more
		w.progress++
	}
}
