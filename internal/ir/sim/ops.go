package sim

import (
	"github.com/kerf/kerf/internal/ir"
)

// warpOp is an op that can fail, has several results, or needs more than its operands.
type warpOp func(w *warp, in *instr)

var warpOps = withProducts(map[ir.Op]warpOp{
	ir.UDiv: func(w *warp, in *instr) {
		each(w.out(in, 0), w.in(in, 0), w.divisors(in), func(x, y uint32) uint32 { return x / max(y, 1) })
	},
	ir.URem: func(w *warp, in *instr) {
		each(w.out(in, 0), w.in(in, 0), w.divisors(in), func(x, y uint32) uint32 { return x % max(y, 1) })
	},
	ir.Shl: func(w *warp, in *instr) {
		each(w.out(in, 0), w.in(in, 0), w.shiftCounts(in), func(x, y uint32) uint32 { return x << (y & 31) })
	},
	ir.Shr: func(w *warp, in *instr) {
		each(w.out(in, 0), w.in(in, 0), w.shiftCounts(in), func(x, y uint32) uint32 { return x >> (y & 31) })
	},

	ir.Widen:     func(w *warp, in *instr) { *w.out(in, 0), *w.out(in, 1) = *w.in(in, 0), vec{} },
	ir.MulWide:   multiplyWide,
	ir.LMul:      multiplyLong,
	ir.PtrAdd:    addLong,
	ir.TableAddr: func(w *warp, in *instr) { broadcast(w.regs, in.out[:2], w.tables[in.imm]) },
	ir.UnpackF16: unpackF16,

	ir.ThreadX: threadIndex,
	ir.BlockX:  blockIndex(0),
	ir.BlockY:  blockIndex(1),
	ir.BlockZ:  blockIndex(2),

	ir.Shuffle:         shuffle(0),
	ir.ShuffleXor:      shuffle(lanes - 1),
	ir.Any:             anyLane,
	ir.MmaF16:          func(w *warp, in *instr) { mma(w, in, widenF16) },
	ir.MmaBF16:         func(w *warp, in *instr) { mma(w, in, widenBF16) },
	ir.LoadMatrix:      loadMatrices,
	ir.LoadMatrixTrans: loadMatricesTransposed,
	ir.Barrier:         barrier,

	ir.Load1: load(1), ir.Load2: load(2), ir.Load4: load(4),
	ir.Stream1: load(1), ir.Stream2: load(2), ir.Stream4: load(4),
	ir.Store1: store(1), ir.Store2: store(2), ir.Store4: store(4),
	ir.Fresh1: load(1), ir.Fresh2: load(2), ir.Fresh4: load(4),
	ir.AtomicAdd: atomicAdd, ir.AwaitEarlier: awaitEarlier,
	// Blocks and launches run one after another, so these have nothing to do.
	ir.Prefetch: nothing, ir.BulkPrefetch: nothing, ir.AdmitNext: nothing,

	ir.LoadShared1: loadShared(1), ir.LoadShared2: loadShared(2), ir.LoadShared4: loadShared(4),
	ir.StoreShared1: storeShared(1), ir.StoreShared2: storeShared(2), ir.StoreShared4: storeShared(4),

	ir.CopyAsync: startCopy, ir.CopyAsync8: startCopy8, ir.CommitAsync: commitCopies, ir.WaitAsync: awaitCopies,

	ir.WarpBarrier: warpBarrier, ir.AtomicAddShared: atomicAddShared,

	ir.InitSignal: initSignal, ir.AwaitSignal: awaitSignal, ir.BulkCopy: bulkCopy, ir.BulkCopyOnce: bulkCopy, ir.ProxyFence: proxyFence,
	ir.Arrive: arrive(false), ir.ArriveExpecting: arrive(true), ir.ArriveAfterCopies: arriveAfterCopies,
	ir.GrowRegisters: setRegisters(true), ir.ShrinkRegisters: setRegisters(false),
	ir.BeginProducts: beginProducts, ir.CommitProducts: commitProducts, ir.AwaitProducts: awaitProducts, ir.Settle: settle,

	ir.MmaInt8: mmaBytes(ir.Int8), ir.MmaE4M3: mmaBytes(ir.E4M3), ir.PackE4M3: packE4M3, ir.SettleInt: settle,
})

func withProducts(ops map[ir.Op]warpOp) map[ir.Op]warpOp {
	for _, op := range ir.GroupMma {
		ops[op] = startProduct
	}
	return ops
}

func nothing(*warp, *instr) {}

func (w *warp) divisors(in *instr) *vec {
	y := w.in(in, 1)
	if bad := w.mask & where(y, y, func(y, _ uint32) bool { return y == 0 }); bad != 0 {
		w.fail(lowest(bad), "division by zero")
	}
	return y
}

func (w *warp) shiftCounts(in *instr) *vec {
	y := w.in(in, 1)
	if count := in.source.Args[1]; count.Const && count.Bits < 32 {
		return y
	}
	if bad := w.mask & where(y, y, func(y, _ uint32) bool { return y >= 32 }); bad != 0 {
		w.fail(lowest(bad), "shift by %d, which is not below 32", y[lowest(bad)])
	}
	return y
}

// long is the two registers of a 64-bit value.
type long struct{ low, high *vec }

func (l long) get(lane int) uint64    { return uint64(l.high[lane])<<32 | uint64(l.low[lane]) }
func (l long) set(lane int, x uint64) { l.low[lane], l.high[lane] = uint32(x), uint32(x>>32) }

func (w *warp) longIn(in *instr, i int) long { return long{w.in(in, i), w.in(in, i+1)} }
func (w *warp) longOut(in *instr) long       { return long{w.out(in, 0), w.out(in, 1)} }

func multiplyWide(w *warp, in *instr) {
	d, a, b := w.longOut(in), w.in(in, 0), w.in(in, 1)
	for i := range lanes {
		d.set(i, uint64(a[i])*uint64(b[i]))
	}
}

func multiplyLong(w *warp, in *instr) {
	d, a, b := w.longOut(in), w.longIn(in, 0), w.longIn(in, 2)
	for i := range lanes {
		d.set(i, a.get(i)*b.get(i))
	}
}

func addLong(w *warp, in *instr) {
	d, a, b := w.longOut(in), w.longIn(in, 0), w.longIn(in, 2)
	for i := range lanes {
		d.set(i, a.get(i)+b.get(i))
	}
}

func unpackF16(w *warp, in *instr) {
	low, high, table := w.out(in, 0), w.out(in, 1), f16Values()
	for i, x := range w.in(in, 0) {
		low[i], high[i] = word(table[uint16(x)]), word(table[x>>16])
	}
}

func threadIndex(w *warp, in *instr) {
	d := w.out(in, 0)
	for i := range d {
		d[i] = uint32(w.first + i)
	}
}

func blockIndex(axis int) warpOp {
	return func(w *warp, in *instr) { splat(w.out(in, 0), uint32(w.block[axis])) }
}
