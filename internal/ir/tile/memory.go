package tile

import "github.com/kerf/kerf/internal/ir"

// Ops by the number of words that they move.
var (
	loads        = map[int]ir.Op{1: ir.Load1, 2: ir.Load2, 4: ir.Load4}
	streams      = map[int]ir.Op{1: ir.Stream1, 2: ir.Stream2, 4: ir.Stream4}
	freshLoads   = map[int]ir.Op{1: ir.Fresh1, 2: ir.Fresh2, 4: ir.Fresh4}
	stores       = map[int]ir.Op{1: ir.Store1, 2: ir.Store2, 4: ir.Store4}
	sharedLoads  = map[int]ir.Op{1: ir.LoadShared1, 2: ir.LoadShared2, 4: ir.LoadShared4}
	sharedStores = map[int]ir.Op{1: ir.StoreShared1, 2: ir.StoreShared2, 4: ir.StoreShared4}
)

// At returns the address of element index in an array at x, whose elements
// take size bytes. In global memory both are unsigned, and their product has 64 bits.
func (x Val) At(index, size any) Val {
	if x.Type() == ir.I32 {
		return x.Add(x.b.operand(index, ir.I32).Mul(size))
	}
	return x.b.op(ir.PtrAdd, x, x.b.op(ir.MulWide, index, size))
}

// Offset returns the address that lies bytes after x: an I64, or an unsigned I32.
func (x Val) Offset(bytes Val) Val {
	if bytes.Type() == ir.I32 {
		bytes = x.b.op(ir.Widen, bytes)
	}
	return x.b.op(ir.PtrAdd, x, bytes)
}

// Load reads 1, 2 or 4 words at x + offset: from global memory if x is a Ptr,
// and from shared memory if it is an I32.
func (x Val) Load(offset, words int) []Val {
	if x.Type() == ir.Ptr {
		return x.b.Emit(loads[words], offset, x)
	}
	return x.b.Emit(sharedLoads[words], offset, x)
}

// Word reads element index of an array of words in global memory.
func (x Val) Word(index any) Val { return x.At(index, 4).Load(0, 1)[0] }

// Stream is Load for global data that is read once.
func (x Val) Stream(offset, words int) []Val { return x.b.Emit(streams[words], offset, x) }

// Fresh is Load for global data that another block of this launch wrote.
func (x Val) Fresh(offset, words int) []Val { return x.b.Emit(freshLoads[words], offset, x) }

// Store writes 1, 2 or 4 words or floats where Load would read them.
func (x Val) Store(offset int, vals ...Val) {
	operands := []any{x}
	for _, v := range vals {
		operands = append(operands, v.AsInt())
	}
	if x.Type() == ir.Ptr {
		x.b.Emit(stores[len(vals)], offset, operands...)
		return
	}
	x.b.Emit(sharedStores[len(vals)], offset, operands...)
}

// Prefetch asks for the line at x + offset to be brought into the L2 cache.
func (x Val) Prefetch(offset int) { x.b.Emit(ir.Prefetch, offset, x) }
