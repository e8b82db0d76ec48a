package sim

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/half"
	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

// gemmSteps takes a pipe of two stages into its third lap.
const gemmSteps = 5

// gemms has every swizzle with every layout, and takes the types, widths and feeds in turn.
func gemms() (all []irtest.Gemm) {
	for i := range 16 {
		shape := ir.GroupShape{SharedA: i&4 != 0, TransposedB: i&8 != 0, BF16: i%5%2 == 1, Columns: []int{64, 256, 128, 192, 64}[i%5]}
		if i == 2 || i == 7 {
			shape.Columns = 16 * (i - 1)
		}
		all = append(all, irtest.Gemm{GroupShape: shape, Swizzle: tile.Swizzle(i % 4), Feed: irtest.Feed(i % 3)})
	}
	return all
}

// gemmData returns stages of small integers, whose products are exact, and the result.
func gemmData(g irtest.Gemm) (stages []byte, want []float32) {
	rng, narrow, width := rand.New(rand.NewPCG(1, 2)), half.F16, g.Width()
	if g.BF16 {
		narrow = half.BF16
	}
	matrix := func(lines, length int) [][]float32 {
		values, image := make([][]float32, lines), make([]byte, 2*lines*length)
		for line := range values {
			for i := range length {
				values[line] = append(values[line], float32(rng.IntN(17)-8))
				at := (2*i/width*lines+line)*width + 2*i%width
				binary.LittleEndian.PutUint16(image[at^(at/128%(width/16)*16):], narrow(values[line][i]))
			}
		}
		stages = append(stages, image...)
		return values
	}
	want = make([]float32, irtest.GemmRows*g.Columns)
	for range gemmSteps {
		a, lines, length := matrix(irtest.GemmRows, irtest.GemmTerms), g.Columns, irtest.GemmTerms
		if g.TransposedB {
			lines, length = length, lines
		}
		for line, values := range matrix(lines, length) {
			for i, x := range values {
				column, term := line, i
				if g.TransposedB {
					column, term = i, line
				}
				for row := range a {
					want[row*g.Columns+column] += a[row][term] * x
				}
			}
		}
	}
	return stages, want
}

func runGemm(d kernel.Device, f kernel.Function, g irtest.Gemm, stages []byte) ([]float32, error) {
	data, got := make([]byte, 4*irtest.GemmRows*g.Columns), make([]float32, irtest.GemmRows*g.Columns)
	in, out := must(d.Alloc(int64(len(stages)))), must(d.Alloc(int64(len(data))))
	must(0, d.Write(in, stages))
	if err := f.Launch(kernel.Grid{X: 2}, []uint64{uint64(in), gemmSteps, uint64(out)}); err != nil {
		return nil, err
	}
	if err := d.Read(data, out); err != nil {
		return nil, err
	}
	for i := range got {
		got[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
	return got, nil
}

func simulateGemm(k *ir.Kernel, g irtest.Gemm, stages []byte) ([]float32, error) {
	d := New([]*ir.Kernel{k}, Options{})
	return runGemm(d, must(d.Function(k.Name)), g, stages)
}

func TestGroupProducts(t *testing.T) {
	for _, g := range gemms() {
		stages, want := gemmData(g)
		if got, err := simulateGemm(g.Kernel(t), g, stages); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s is wrong: %v", g.Name(), err)
		}
	}
}

// instances returns the instructions of one op.
func instances(k *ir.Kernel, op ir.Op) (found []*ir.Instr) {
	k.Body.Walk(func(in *ir.Instr) {
		if in.Op == op {
			found = append(found, in)
		}
	})
	return found
}

// without drops the nth instance of an op that has no results.
func without(op ir.Op, n int) func(*ir.Kernel) {
	return func(k *ir.Kernel) { *instances(k, op)[n] = ir.Instr{Op: ir.Note} }
}

func withImm(op ir.Op, n, imm int) func(*ir.Kernel) {
	return func(k *ir.Kernel) { instances(k, op)[n].Imm = imm }
}

func withArg(op ir.Op, n, arg int, x uint64) func(*ir.Kernel) {
	return func(k *ir.Kernel) { instances(k, op)[n].Args[arg] = &ir.Value{Type: ir.I32, Const: true, Bits: x} }
}

func requireFault(t *testing.T, name string, err error, reason string) {
	t.Helper()
	if fault, ok := errors.AsType[*Fault](err); !ok || !strings.Contains(fault.Reason, reason) {
		t.Errorf("%s: got %v, want %q", name, err, reason)
	}
}

func TestPlantedPipelineFaults(t *testing.T) {
	const stores, copies, bulk = irtest.ByStores, irtest.ByCopies, irtest.ByBulkCopy
	for _, c := range []struct {
		name, reason string
		feed         irtest.Feed
		plant        func(*ir.Kernel)
	}{
		{"no last wait", "before AwaitProducts", bulk, without(ir.AwaitProducts, 1)},
		{"no commit", "in flight may still read", bulk, without(ir.CommitProducts, 0)},
		{"no begin", "without BeginProducts", bulk, without(ir.BeginProducts, 0)},
		{"no settle", "no Settle", bulk, func(k *ir.Kernel) {
			for _, in := range instances(k, ir.Settle) {
				in.Op = ir.FNeg
			}
		}},
		{"stage released early", "in flight may still read", copies, withImm(ir.AwaitProducts, 0, 2)},
		{"lanes not joined before a release", "after a read by several threads of warp", bulk, without(ir.WarpBarrier, 0)},
		{"lanes not joined before a signal", "read after a write by thread", stores, without(ir.WarpBarrier, 0)},
		{"no wait for a free stage", "before any thread has waited", bulk, without(ir.AwaitSignal, 0)},
		{"no wait for stores", "read after a write by thread", stores, without(ir.AwaitSignal, 1)},
		{"no wait for copies", "cp.async", copies, without(ir.AwaitSignal, 1)},
		{"no wait for a bulk copy", "before a wait for the signal", bulk, without(ir.AwaitSignal, 1)},
		{"arrival before the copies land", "cp.async", copies, func(k *ir.Kernel) { instances(k, ir.ArriveAfterCopies)[0].Op = ir.Arrive }},
		{"no fence in the writer", "no ProxyFence", stores, without(ir.ProxyFence, 1)},
		{"no fence in the reader", "no ProxyFence", copies, without(ir.ProxyFence, 1)},
		{"no barrier after the signals are made", "no barrier", stores, without(ir.Barrier, 0)},
		{"too high a count", "deadlock", stores, withArg(ir.InitSignal, 0, 1, 5)},
		{"too low a count", "before any thread has waited", stores, withArg(ir.InitSignal, 0, 1, 3)},
		{"too many bytes expected", "deadlock", bulk, withArg(ir.ArriveExpecting, 0, 1, 1<<19)},
		{"too few registers given up", "more registers", bulk, withImm(ir.ShrinkRegisters, 0, 48)},
		{"shrinking upwards", "cannot change 168 registers", bulk, withImm(ir.ShrinkRegisters, 0, 176)},
	} {
		g := irtest.Gemm{GroupShape: ir.GroupShape{Columns: 16, SharedA: true}, Swizzle: tile.Swizzle128, Feed: c.feed}
		k := g.Kernel(t)
		c.plant(k)
		_, err := simulateGemm(k, g, make([]byte, gemmSteps*g.StageBytes()))
		requireFault(t, c.name, err, c.reason)
	}
}

// relay has warp 0 write a word, warps 1 and 2 read it, and warp 0 write it again once
// the warps up to lastCounted have arrived.
func relay(lastCounted int) body {
	return func(b builder, _, dst val) {
		word, pipe := b.Int(b.Shared(4)), b.NewPipe(1, 1, lastCounted)
		b.Barrier()
		at := pipe.Cursor()
		b.If(b.Thread().Eq(0), func() {
			word.Store(0, b.Int(7))
			b.Emit(ir.Arrive, 0, at.Full())
			b.Emit(ir.AwaitSignal, 0, at.Empty(), 0)
			word.Store(0, b.Int(8))
		})
		b.If(b.Warp().Ge(1), func() {
			at.AwaitFull()
			dst.Store(0, word.Load(0, 1)...)
			b.If(b.Warp().Le(lastCounted), at.Empty().ArriveAsWarp)
		})
	}
}

func TestSignalsOrderOnlyThoseWhoArrive(t *testing.T) {
	if got := execute(t, 96, counting(1), 1, relay(2)); got[0] != 7 {
		t.Errorf("got %d", got[0])
	}
	_, _, err := attempt(96, 1, counting(1), 1, relay(1))
	requireFault(t, "a slower warp", err, "write after a read by several threads of warp 2")
}

func TestFenceTravelsThroughABarrier(t *testing.T) {
	for order, reason := range map[string]string{"fence barrier": "", "barrier fence": "", "barrier": "no ProxyFence"} {
		_, _, err := attempt(128, 1, counting(4), 1, func(b builder, src, dst val) {
			slot(b).Store(b.Shared(2048), src.Load(0, 4)...)
			for step := range strings.FieldsSeq(order) {
				b.Emit(map[string]ir.Op{"fence": ir.ProxyFence, "barrier": ir.Barrier}[step], 0)
			}
			sums, operand := tile.GroupSums(b.Accumulators("sum", 2)), b.Int(0).Describe(128, 256, tile.NoSwizzle)
			b.Emit(ir.BeginProducts, 0)
			sums.StartProduct(tile.GroupProduct{Type: tile.F16, A: operand, B: operand, Accumulate: 0})
			b.Emit(ir.CommitProducts, 0)
			b.Emit(ir.AwaitProducts, 0)
			sums.Settle()
			dst.Store(0, sums[0][0].Val)
		})
		if reason != "" {
			requireFault(t, order, err, reason)
		} else if err != nil {
			t.Errorf("%s: %v", order, err)
		}
	}
}

func TestWarpsOfAGroupStayTogether(t *testing.T) {
	_, _, err := attempt(128, 1, counting(1), 1, func(b builder, _, _ val) {
		b.If(b.Warp().Ne(2), func() { b.Emit(ir.BeginProducts, 0) })
	})
	requireFault(t, "one warp stays out", err, "divergent warpgroup")
}

func TestHopperKernelsLoadOnHopperAlone(t *testing.T) {
	k := gemms()[0].Kernel(t)
	entry := &kernel.Kernel{Name: k.Name, Threads: k.Threads, SharedBytes: k.SharedBytes, Arch: kernel.HopperArch}
	for capability, loads := range map[int]bool{0: true, 80: false, 90: true, 100: false} {
		if _, err := New([]*ir.Kernel{k}, Options{Capability: capability}).Load(entry, nil); (err == nil) != loads {
			t.Errorf("capability %d: %v", capability, err)
		}
	}
}
