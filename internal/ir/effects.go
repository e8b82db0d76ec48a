package ir

// TouchesMemory reports whether the op must keep its place among loads, stores and barriers.
func (op *OpInfo) TouchesMemory() bool {
	return op.Class == Read || op.Class == Effect || op.SharedArg != 0
}
