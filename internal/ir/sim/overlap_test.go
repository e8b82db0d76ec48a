package sim

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

func TestEarlyReads(t *testing.T) {
	d := New([]*ir.Kernel{buildKernel(lanes, func(b builder, src, dst val) {
		x := src.Word(0)
		b.AwaitEarlier()
		dst.Store(0, x)
	})}, Options{})
	f, weights, x, y := must(d.Function("probe")), upload(d, counting(1)), upload(d, counting(1)), upload(d, counting(1))
	launch := func(src, dst kernel.Ptr) error {
		return f.Launch(kernel.Grid{X: 1}, []uint64{uint64(src), uint64(dst)})
	}
	must(0, launch(weights, x))
	must(0, launch(weights, y))
	requireFault(t, "the result of the kernel before the last", launch(x, y), "read before AwaitEarlier")
	download(d, y, 1)
	if err := launch(x, y); err != nil {
		t.Errorf("after the host has waited: %v", err)
	}
}

// The shape of a chain of launches.
const (
	chainThreads, chainBlocks, chainLaunches = 64, 24, 20
	chainWords                               = chainThreads * chainBlocks
)

// chainKernel makes words from those of another block. Each block leaves its total after
// the words, and the last to end, by a counter after those, puts their sum in word 0.
func chainKernel() *ir.Kernel {
	return buildKernel(chainThreads, func(b builder, src, dst val) {
		total, swapped := b.Int(b.Shared(4)), b.Shared(4*chainThreads)
		b.If(b.Thread().Eq(0), func() { total.Store(0, b.Int(0)) })
		b.Barrier()
		b.AdmitNext()
		b.AwaitEarlier()
		i := b.BlockX().Mul(chainThreads).Add(b.Thread())
		b.Thread().Mul(4).Store(swapped, src.Word(i.Add(5*chainThreads).Rem(chainWords)).Mul(0x9e3779b1).Add(i))
		b.WarpBarrier()
		x := b.Emit(ir.AndOr, 0, b.Thread().Xor(1).Mul(4).Load(swapped, 1)[0], 0xfffffff0, 3)[0]
		b.If(i.Ne(0), func() { dst.At(i, 4).Store(0, x) })
		b.Emit(ir.AtomicAddShared, 0, total, x)
		b.Barrier()
		b.If(b.Thread().Eq(0), func() {
			dst.At(b.BlockX(), 4).Store(4*chainWords, total.Load(0, 1)...)
			b.If(b.Emit(ir.AtomicAdd, 4*(chainWords+chainBlocks), dst, 1)[0].Rem(chainBlocks).Eq(chainBlocks-1), func() {
				sum := b.Int(0)
				for block := range chainBlocks {
					sum = sum.Add(dst.Fresh(4*(chainWords+block), 1)[0])
				}
				dst.Store(0, sum)
			})
		})
	})
}

// runChain launches the chain as it is and then twice from a graph.
func runChain(d kernel.Device, f kernel.Function) []uint32 {
	const bytes = 4 * (chainWords + chainBlocks + 1)
	buffers := []uint64{uint64(must(d.Alloc(bytes))), uint64(must(d.Alloc(bytes)))}
	for _, p := range buffers {
		must(0, d.Fill(kernel.Ptr(p), bytes, 0))
	}
	chain := func() error {
		for range chainLaunches {
			must(0, f.Launch(kernel.Grid{X: chainBlocks}, buffers))
			slices.Reverse(buffers)
		}
		return nil
	}
	must(0, chain())
	g := must(d.Capture(chain))
	must(0, g.Launch())
	must(0, g.Launch())
	data, words := make([]byte, 4*chainWords), make([]uint32, chainWords)
	must(0, d.Read(data, kernel.Ptr(buffers[0])))
	must(binary.Decode(data, binary.LittleEndian, words))
	return words
}

func simulateChain() []uint32 {
	d := New([]*ir.Kernel{chainKernel()}, Options{})
	return runChain(d, must(d.Function("probe")))
}

func TestChainOfOverlappingLaunches(t *testing.T) {
	want := make([]uint32, chainWords)
	for range 3 * chainLaunches {
		earlier, sum := slices.Clone(want), uint32(0)
		for i := range want {
			want[i] = (earlier[(i^1+5*chainThreads)%chainWords]*0x9e3779b1+uint32(i^1))&^15 | 3
			sum += want[i]
		}
		want[0] = sum
	}
	if !slices.Equal(simulateChain(), want) {
		t.Error("the words differ")
	}
}
