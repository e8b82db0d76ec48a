package sim

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/runtime/kernel"
)

func errorOf[T any](_ T, err error) error { return err }

func TestSparseAllocationPast4GiB(t *testing.T) {
	const size, far = 6 << 30, 5 << 30
	d := New([]*ir.Kernel{buildKernel(lanes, func(b builder, src, dst val) {
		rows := b.Emit(ir.Widen, 0, src.Word(0))[0]
		at := dst.Offset(rows.Mul(1 << 30))
		at.Store(4, at.Load(0, 1)[0].Add(1))
	})}, Options{MemoryBytes: 8 << 30})
	pool := must(d.Alloc(size))
	must(0, d.Fill(pool, size, 0x11))
	must(0, must(d.Function("probe")).Launch(kernel.Grid{X: 1}, []uint64{uint64(upload(d, []uint32{5})), uint64(pool)}))
	got := append(download(d, pool.Add(far), 3), download(d, pool.Add(far-1<<32), 2)...)
	if diff := cmp.Diff([]uint32{0x11111111, 0x11111112, 0x11111111, 0x11111111, 0x11111111}, got); diff != "" {
		t.Error(diff)
	}
	backed := 0
	for _, c := range d.memory.slots[0].chunks {
		if !c.uniform {
			backed++
		}
	}
	if backed != 1 {
		t.Errorf("%d chunks have memory of their own, want 1", backed)
	}
}

func TestCopiesAndFillsMatchASlice(t *testing.T) {
	d, rng := New(nil, Options{}), rand.New(rand.NewPCG(3, 4))
	want := make([]byte, 5*chunkBytes+77)
	p := must(d.Alloc(int64(len(want))))
	must(0, d.Write(p, want))
	for round := range 60 {
		from := rng.IntN(len(want))
		part := want[from:][:rng.IntN(len(want)-from+1)]
		for i := range part {
			part[i] = byte(round + i*(round%2))
		}
		if round%2 == 0 {
			must(0, d.Fill(p.Add(int64(from)), int64(len(part)), byte(round)))
		} else {
			must(0, d.Write(p.Add(int64(from)), part))
		}
		got := make([]byte, len(want)-round)
		if must(0, d.Read(got, p.Add(int64(round)))); !bytes.Equal(got, want[round:]) {
			t.Fatalf("memory differs after round %d", round)
		}
	}
}

func counter() (*Device, kernel.Function, []uint64) {
	d := New([]*ir.Kernel{buildKernel(lanes, func(b builder, _, dst val) {
		b.If(b.Thread().Eq(0), func() {
			dst.Store(0, dst.Word(0).Add(b.BlockZ().Mul(100)).Add(b.BlockY().Mul(10)).Add(1))
		})
	})}, Options{MemoryBytes: 1 << 20})
	return d, must(d.Load(&kernel.Kernel{Name: "probe", Threads: lanes}, nil)), []uint64{0, uint64(upload(d, []uint32{0}))}
}

func TestGraphRecordsAndReplays(t *testing.T) {
	d, f, args := counter()
	total := kernel.Ptr(args[1])
	g := must(d.Capture(func() error {
		return errors.Join(f.Launch(kernel.Grid{X: 1, Y: 3, Z: 2}, args), f.Launch(kernel.Grid{Y: 5}, args))
	}))
	clear(args)
	for _, want := range []uint32{0, 366, 732} {
		if got := download(d, total, 1)[0]; got != want {
			t.Errorf("the total is %d, want %d", got, want)
		}
		must(0, g.Launch())
	}
}

func TestLaunchAllocatesNothing(t *testing.T) {
	_, f, args := counter()
	if n := testing.AllocsPerRun(5, func() { must(0, f.Launch(kernel.Grid{X: 3}, args)) }); n != 0 {
		t.Errorf("%g allocations", n)
	}
}

func TestMisuseIsRefused(t *testing.T) {
	d, f, args := counter()
	p, freed := must(d.Alloc(8)), must(d.Alloc(8))
	must(0, errors.Join(d.Free(freed), d.Write(p, []byte{1, 2, 3})))
	for _, c := range []struct {
		err  error
		want string
	}{
		{errorOf(d.Alloc(1 << 20)), "out of memory"},
		{errorOf(d.Alloc(0)), "cannot allocate"},
		{d.Free(freed), "cannot free"},
		{d.Free(p.Add(4)), "cannot free"},
		{d.Write(freed, []byte{1}), "no live allocation"},
		{d.Fill(p, 9, 0), "out-of-bounds fill"},
		{d.Fill(p, -1, 0), "out-of-bounds fill"},
		{d.Read(make([]byte, 4), p), "uninitialised read by the host at offset 3"},
		{f.Launch(kernel.Grid{X: 1}, []uint64{0, uint64(p)}), "uninitialised read"},
		{f.Launch(kernel.Grid{X: 1}, []uint64{0, 0}), "no live allocation"},
		{f.Launch(kernel.Grid{X: 1}, nil), "takes 2 arguments"},
		{f.Launch(kernel.Grid{X: 1, Y: 1 << 16}, args), "no GPU can launch"},
		{errorOf(d.Load(&kernel.Kernel{Name: "absent"}, nil)), "no IR"},
		{errorOf(d.Load(&kernel.Kernel{Name: "probe", Threads: 64}, nil)), "another launch shape"},
		{errorOf(d.Capture(func() error { return d.Fill(p, 1, 0) })), "during a capture"},
		{errors.Join(d.Close(), f.Launch(kernel.Grid{X: 1}, args)), "closed"},
	} {
		if c.err == nil || !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("got %v, want %q", c.err, c.want)
		}
	}
}
