package sim

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/tile"
)

// reverse turns 64 words round through shared memory. It reads shift words too far.
func reverse(shift int, barrier bool) body {
	return func(b *tile.Builder, src, dst tile.Val) {
		x := b.Thread()
		x.Mul(4).Store(b.Shared(256), b.Int(0))
		b.Barrier()
		x.Mul(4).Store(0, src.Word(x.Add(shift)))
		if barrier {
			b.Barrier()
		}
		dst.At(x, 4).Store(0, x.Xor(63).Mul(4).Load(0, 1)...)
	}
}

func TestSoundKernelRuns(t *testing.T) {
	got := execute(t, 64, counting(64), 64, reverse(0, true))
	if diff := cmp.Diff(sequence(64, func(i int) int { return 63 - i }), got); diff != "" {
		t.Error(diff)
	}
}

func TestFaultNamesItsPlace(t *testing.T) {
	_, _, err := attempt(64, 3, counting(64), 64, func(b *tile.Builder, src, dst tile.Val) {
		dst.Store(0, src.Word(b.Thread().Add(b.BlockX())).Named("x"))
	})
	const want = "sim: kernel probe, block (1, 0, 0), thread 63, at `%x.7 = load1 %6`: " +
		"out-of-bounds read of 4 bytes at offset 256 of the 256 bytes at 0x17fffffff00"
	if err == nil || err.Error() != want {
		t.Errorf("got  %v\nwant %s", err, want)
	}
}

type (
	builder = *tile.Builder
	val     = tile.Val
)

// slot is the thread's own 16 bytes of shared memory, and other that of its neighbour.
func slot(b builder) val  { return b.Thread().Mul(16) }
func other(b builder) val { return b.Thread().Xor(1).Mul(16) }

func copyIn(b builder, src val) {
	b.Emit(ir.CopyAsync, 0, slot(b), src, 16)
	b.Emit(ir.CommitAsync, 0)
}

var faults = []struct {
	name, reason string
	thread       int
	kernel       body
}{
	{"planted read past the end", "out-of-bounds read", 63, reverse(1, true)},
	{"planted missing barrier", "race on shared memory: write after a read by thread 31", 32, reverse(0, false)},
	{"read before the start", "out-of-bounds read", 0, func(_ builder, src, dst val) { dst.Store(0, src.Load(-4, 1)...) }},
	{"write past the end", "out-of-bounds write", 0, func(b builder, _, dst val) { dst.Store(256, b.Int(0)) }},
	{"misaligned read", "misaligned read", 0, func(_ builder, src, dst val) { dst.Store(0, src.Stream(8, 4)...) }},
	{"misaligned write", "misaligned write", 0, func(_ builder, src, dst val) { dst.Store(4, src.Load(0, 2)...) }},
	{"uninitialised read", "uninitialised read at offset 4", 0, func(b builder, src, dst val) {
		dst.Store(0, b.Int(1))
		src.Store(0, dst.Load(0, 2)...)
	}},
	{"write to a table", "read-only", 0, func(b builder, _, _ val) { b.Table("t", counting(4)).Store(0, b.Int(1)) }},
	{"shared past the end", "out-of-bounds access", 63, func(b builder, _, _ val) { slot(b).Store(16, b.Int(0)) }},
	{"misaligned shared", "misaligned access", 0, func(b builder, src, _ val) { slot(b).Store(4, src.Load(0, 2)...) }},
	{"shared left by another block", "uninitialised read of shared", 0, func(b builder, _, dst val) {
		b.If(b.BlockX().Eq(0), func() { slot(b).Store(0, b.Int(1)) })
		dst.Store(0, slot(b).Load(0, 1)...)
	}},
	{"write then read", "read after a write by thread 1", 0, func(b builder, _, dst val) {
		slot(b).Store(0, b.Int(1))
		dst.Store(0, other(b).Load(0, 1)...)
	}},
	{"write then ldmatrix", "read after a write by thread 0", 0, func(b builder, src, dst val) {
		slot(b).Store(0, src.Load(0, 4)...)
		dst.Store(0, slot(b).LoadMatrices(0, false)[0])
	}},
	{"write then write", "write after a write by thread 0", 32, func(b builder, _, _ val) { b.Lane().Mul(4).Store(0, b.Thread()) }},
	{"many reads then write", "write after a read by several threads", 63, func(b builder, _, dst val) {
		slot(b).Store(0, b.Int(1))
		b.Barrier()
		dst.Store(0, b.Int(0).Load(0, 1)...)
		b.If(b.Thread().Eq(63), func() { b.Int(0).Store(0, b.Int(2)) })
	}},
	{"warp barrier between warps", "write after a read by thread 0", 32, func(b builder, _, dst val) {
		slot(b).Store(0, b.Int(1))
		b.Barrier()
		b.If(b.Warp().Eq(0), func() { dst.Store(0, slot(b).Load(32*16, 1)...) })
		b.WarpBarrier()
		slot(b).Store(0, b.Int(2))
	}},
	{"warp barrier in part of a warp", "divergent warp barrier", 0, func(b builder, _, _ val) { b.If(b.Thread().Ne(5), b.WarpBarrier) }},
	{"addition before the clearing", "atomic addition after a write by thread 0", 1, func(b builder, _, _ val) {
		slot(b).Store(0, b.Int(0))
		b.Emit(ir.AtomicAddShared, 0, 0, 1)
	}},
	{"read among additions", "read after an atomic addition", 0, func(b builder, _, dst val) {
		slot(b).Store(0, b.Int(0))
		b.Barrier()
		b.Emit(ir.AtomicAddShared, 0, 0, 1)
		dst.Store(0, b.Int(0).Load(0, 1)...)
	}},
	{"write before earlier kernels end", "write before AwaitEarlier", 9, func(b builder, _, dst val) {
		b.If(b.Thread().Ne(9), b.AwaitEarlier)
		dst.Store(0, b.Int(1))
	}},
	{"no thread waits for earlier kernels", "no thread of the launch", 0, func(b builder, _, _ val) {
		b.If(b.BlockX().Eq(2), b.AwaitEarlier)
	}},
	{"warpgroup op in half a group", "ends within this warpgroup", 0, func(b builder, _, _ val) { b.Emit(ir.BeginProducts, 0) }},
	{"data as a signal", "no signal at offset 0", 0, func(b builder, src, _ val) {
		slot(b).Store(0, src.Load(0, 2)...)
		b.Emit(ir.Arrive, 0, slot(b))
	}},
	{"bulk copy left in flight", "ends before a wait for a bulk copy", 0, func(b builder, src, _ val) {
		b.Emit(ir.InitSignal, 0, slot(b), 1)
		b.Emit(ir.BulkCopy, 64*16, slot(b), src, 16, slot(b).Apply(ir.SharedAddress))
		b.Shared(64 * 16)
	}},
	{"copy not waited for", "waited for its cp.async", 0, func(b builder, src, dst val) {
		copyIn(b, src)
		b.Emit(ir.WaitAsync, 1)
		b.Barrier()
		dst.Store(0, slot(b).Load(0, 1)...)
	}},
	{"copy not committed", "waited for its cp.async", 0, func(b builder, src, dst val) {
		b.Emit(ir.CopyAsync, 0, slot(b), src, 16)
		b.Emit(ir.WaitAsync, 0)
		dst.Store(0, slot(b).Load(0, 1)...)
	}},
	{"barrier before the wait", "read after a write by thread 1", 0, func(b builder, src, dst val) {
		copyIn(b, src)
		b.Barrier()
		b.Emit(ir.WaitAsync, 0)
		dst.Store(0, other(b).Load(0, 1)...)
	}},
	{"copy over data in use", "write after a read by thread 1", 0, func(b builder, src, dst val) {
		slot(b).Store(0, b.Int(1))
		b.Barrier()
		dst.Store(0, other(b).Load(0, 1)...)
		copyIn(b, src)
	}},
	{"copy from past the end", "out-of-bounds read", 0, func(b builder, src, _ val) { copyIn(b, src.At(1, 256)) }},
	{"copy of another size", "0 or 16 bytes", 0, func(b builder, src, _ val) { b.Emit(ir.CopyAsync, 0, slot(b), src, 8) }},
	{"divergent shuffle", "divergent collective: thread 40", 32, func(b builder, _, dst val) {
		b.If(b.Thread().Lt(40), func() { dst.Store(0, b.Thread().ShuffleXor(1)) })
	}},
	{"barrier in part of a warp", "divergent barrier: thread 5", 0, func(b builder, _, _ val) { b.If(b.Thread().Ne(5), b.Barrier) }},
	{"barrier in one warp", "divergent barrier: thread 0", 32, func(b builder, _, _ val) { b.If(b.Warp().Eq(1), b.Barrier) }},
	{"two barriers", "divergent barrier", 32, func(b builder, _, _ val) { b.IfElse(b.Warp().Eq(1), b.Barrier, b.Barrier) }},
	{"long left shift", "shift by 32", 32, func(b builder, _, dst val) { dst.Store(0, b.Int(1).Shl(b.Thread())) }},
	{"long right shift", "shift by 33", 0, func(b builder, _, dst val) { dst.Store(0, b.Thread().Shr(33)) }},
	{"division by zero", "division by zero", 7, func(b builder, _, dst val) { dst.Store(0, b.Int(9).Div(b.Thread().Xor(7))) }},
	{"remainder by zero", "division by zero", 0, func(b builder, _, dst val) { dst.Store(0, b.Int(9).Rem(b.Thread())) }},
	{"endless loop", "does not advance", 0, func(b builder, _, dst val) {
		b.For("i", 0, 4, b.Thread(), func(i val) { dst.Store(0, i) })
	}},
}

func TestFaults(t *testing.T) {
	for _, c := range faults {
		_, _, err := attempt(64, 2, counting(64), 64, func(b builder, src, dst val) {
			c.kernel(b, src, dst)
			b.Shared(64 * 16)
		})
		var fault *Fault
		if !errors.As(err, &fault) || !strings.Contains(fault.Reason, c.reason) || fault.Thread != c.thread {
			t.Errorf("%s: got %v, want %q in thread %d", c.name, err, c.reason, c.thread)
		}
	}
}

func TestInactiveLanesDoNotFault(t *testing.T) {
	got := execute(t, 64, counting(4), 1, func(b builder, src, dst val) {
		x := b.Thread()
		b.If(x.Eq(3), func() { dst.Store(0, src.Word(x).Shl(x.Mul(4)).Div(x)) })
	})
	if got[0] != 4096 {
		t.Errorf("got %d, want 4096", got[0])
	}
}
