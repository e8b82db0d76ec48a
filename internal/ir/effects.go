package ir

// TouchesMemory reports whether the op must keep its place among loads, stores and barriers.
func (op *OpInfo) TouchesMemory() bool {
	return op.Class == Read || op.Class == Effect || op.SharedArg != 0
}

// NeedsHopper reports whether the kernel has an op that only sm_90a has.
func (k *Kernel) NeedsHopper() bool { return k.has(func(op Op) bool { return op.Hopper }) }

// NeedsAda reports whether the kernel has an op that chips before sm_89 lack.
func (k *Kernel) NeedsAda() bool { return k.has(func(op Op) bool { return op.Ada }) }

// Settles reports whether the op is Settle or SettleInt.
func (op *OpInfo) Settles() bool { return op == Settle || op == SettleInt }

// Overlaps reports whether the kernel may start before earlier ones end.
func (k *Kernel) Overlaps() bool { return k.has(func(op Op) bool { return op == AwaitEarlier }) }

// SharedAlign is the alignment of the block's shared memory. A swizzle repeats every 1,024 bytes.
func (k *Kernel) SharedAlign() int {
	if k.NeedsHopper() {
		return 1024
	}
	return 16
}

func (k *Kernel) has(matches func(Op) bool) (found bool) {
	k.Body.Walk(func(in *Instr) { found = found || matches(in.Op) })
	return found
}
