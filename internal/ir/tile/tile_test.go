package tile_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const threads = 64

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

// expect simulates body, compares each thread's results with want, and returns the kernel.
func expect(t *testing.T, body func(b *tile.Builder) []tile.Val, want func(thread uint32) []uint32) *ir.Kernel {
	t.Helper()
	n := len(want(0))
	k := must(tile.Build(ir.Kernel{Name: "probe", Threads: threads}, func(b *tile.Builder) {
		out := b.Param("out", ir.Ptr, "").At(b.Thread(), 4*n)
		for i, x := range body(b) {
			out.Store(4*i, x)
		}
	}))
	dev, data := sim.New([]*ir.Kernel{k}, sim.Options{}), make([]byte, 4*n*threads)
	out := must(dev.Alloc(int64(len(data))))
	must(0, must(dev.Function("probe")).Launch(kernel.Grid{X: 1}, []uint64{uint64(out)}))
	must(0, dev.Read(data, out))
	for thread := range threads {
		got := make([]uint32, n)
		must(binary.Decode(data[4*n*thread:], binary.LittleEndian, got))
		if diff := cmp.Diff(want(uint32(thread)), got); diff != "" {
			t.Fatalf("thread %d:\n%s\n%s", thread, diff, k)
		}
	}
	return k
}

// statement is part of a random program over four variables, as IR and as Go.
type statement struct {
	build func(b *tile.Builder, v []*tile.Var)
	run   func(v []uint32)
}

func randomBlock(rng *rand.Rand, depth int) statement {
	var all []statement
	for range rng.IntN(4) + depth/3 {
		all = append(all, randomStatement(rng, depth))
	}
	return statement{func(b *tile.Builder, v []*tile.Var) {
		for _, s := range all {
			s.build(b, v)
		}
	}, func(v []uint32) {
		for _, s := range all {
			s.run(v)
		}
	}}
}

func randomStatement(rng *rand.Rand, depth int) statement {
	x, y, c := rng.IntN(4), rng.IntN(4), rng.IntN(3)
	switch rng.IntN(3 + 3*min(depth, 1)) {
	case 0:
		return statement{
			func(_ *tile.Builder, v []*tile.Var) { v[x].Set(v[x].Mul(2*c + 1).Add(v[y].Shr(c))) },
			func(v []uint32) { v[x] = v[x]*uint32(2*c+1) + v[y]>>c },
		}
	case 1:
		return statement{
			func(_ *tile.Builder, v []*tile.Var) { v[x].Val, v[y].Val = v[y].Val, v[x].Val },
			func(v []uint32) { v[x], v[y] = v[y], v[x] },
		}
	case 2:
		return statement{
			func(_ *tile.Builder, v []*tile.Var) { v[x].Set(v[y].Xor(c)) },
			func(v []uint32) { v[x] = v[y] ^ uint32(c) },
		}
	case 3:
		return randomBranch(x, c, randomBlock(rng, depth-1), randomBlock(rng, depth-1))
	}
	return randomLoop(x, y, c, randomBlock(rng, depth-1))
}

func randomBranch(x, bit int, then, otherwise statement) statement {
	return statement{func(b *tile.Builder, v []*tile.Var) {
		b.IfElse(v[x].And(1<<bit).Eq(0), func() { then.build(b, v) }, func() { otherwise.build(b, v) })
	}, func(v []uint32) {
		if v[x]&(1<<bit) == 0 {
			then.run(v)
		} else {
			otherwise.run(v)
		}
	}}
}

// randomLoop runs a different number of times in each lane, and not at all in some.
func randomLoop(x, y, step int, body statement) statement {
	return statement{func(b *tile.Builder, v []*tile.Var) {
		b.For("i", 1, v[x].Rem(5), step+1, func(i tile.Val) {
			body.build(b, v)
			if x == y {
				v[y].Set(i)
			}
		})
	}, func(v []uint32) {
		for i, end := uint32(1), v[x]%5; i < end; i += uint32(step) + 1 {
			if body.run(v); x == y {
				v[y] = i
			}
		}
	}}
}

func TestRandomLoopsAndBranches(t *testing.T) {
	for seed := range uint64(300) {
		program := randomBlock(rand.New(rand.NewPCG(seed, 0)), 3)
		expect(t, func(b *tile.Builder) []tile.Val {
			v := b.Vars("v", []tile.Val{b.Thread(), b.Thread().Mul(7), b.Int(4), b.Lane().Add(3)})
			program.build(b, v)
			return tile.Values(v)[:3]
		}, func(thread uint32) []uint32 {
			v := []uint32{thread, thread * 7, 4, thread%32 + 3}
			program.run(v)
			return v[:3]
		})
	}
}

func TestLoopsCarryPredicatesAndAddresses(t *testing.T) {
	expect(t, func(b *tile.Builder) []tile.Val {
		odd, at := b.Var("odd", b.Thread().Lt(0)), b.Var("at", b.Table("primes", []uint32{2, 3, 5, 7}))
		b.For("i", 0, b.InGroup(), 1, func(tile.Val) {
			odd.Set(odd.Not())
			at.Set(at.Offset(b.Int(4)))
		})
		return []tile.Val{odd.Select(b.Int(1), 0), at.Word(0)}
	}, func(thread uint32) []uint32 { return []uint32{thread % 2, []uint32{2, 3, 5, 7}[thread%4]} })
}

func opsOf(k *ir.Kernel) string {
	var names []string
	k.Body.Walk(func(in *ir.Instr) {
		if in.Op != ir.Store1 {
			names = append(names, in.Op.Name)
		}
	})
	return strings.Join(names, " ")
}

func TestFoldingKeepsValuesAndDropsOps(t *testing.T) {
	k := expect(t, func(b *tile.Builder) []tile.Val {
		x := b.Thread()
		return []tile.Val{
			x.Add(0).Sub(0).Mul(1).Div(1).Shl(0).Or(0).Xor(0), b.Int(0).Add(x), x.Mul(0), x.And(0), x.Rem(1),
			b.Int(5).Sub(7).Shr(28).Mul(3).Xor(1).Shl(1), x.AsFloat().Mul(1).AsInt(), b.Float(1).AsInt(),
			x.Div(8), x.Shr(3), x.Rem(8), x.Div(3), b.Int(0).Sub(x),
		}
	}, func(x uint32) []uint32 {
		return []uint32{x, x, 0, 0, 0, 88, x, 0x3f800000, x / 8, x / 8, x % 8, x / 3, -x}
	})
	if got, want := opsOf(k), "thread_x mul_wide ptr_add shr and udiv isub"; got != want {
		t.Errorf("the ops are %q, want %q", got, want)
	}
}

func TestPureValuesAreSharedOnlyInScope(t *testing.T) {
	k := expect(t, func(b *tile.Builder) []tile.Val {
		x := b.Thread()
		v := b.Var("v", x.Add(1))
		b.If(x.Lt(9), func() { v.Set(x.Add(1).Xor(x.Mul(3))) })
		return []tile.Val{v.Val, x.Mul(3)}
	}, func(x uint32) []uint32 {
		if x < 9 {
			return []uint32{(x + 1) ^ x*3, x * 3}
		}
		return []uint32{x + 1, x * 3}
	})
	if got, want := opsOf(k), "thread_x mul_wide ptr_add iadd ilt if imul xor imul"; got != want {
		t.Errorf("the ops are %q, want %q", got, want)
	}
}

func TestReductionsAndHalves(t *testing.T) {
	expect(t, func(b *tile.Builder) []tile.Val {
		x := b.Lane().Apply(ir.IToF)
		low, _ := tile.F16.Unpack(tile.F16.Pack(x, x.Neg()))
		_, high := tile.BF16.Unpack(tile.BF16.Pack(x, x.Add(0.5)))
		return []tile.Val{b.Lane().Sum(tile.WithinGroup), x.Highest(tile.AcrossGroups), low, high}
	}, func(thread uint32) []uint32 {
		lane := thread % 32
		x := float32(lane)
		return []uint32{lane/4*16 + 6, math.Float32bits(float32(28 + lane%4)), math.Float32bits(x), math.Float32bits(x + 0.5)}
	})
}

func TestValueThatEscapesItsBlockIsRefused(t *testing.T) {
	_, err := tile.Build(ir.Kernel{Name: "probe", Threads: threads}, func(b *tile.Builder) {
		out := b.Param("out", ir.Ptr, "")
		var inner tile.Val
		b.If(b.Thread().Eq(0), func() { inner = out.Word(1) })
		out.Store(0, inner)
	})
	if err == nil || !strings.Contains(err.Error(), "used where it is not defined") {
		t.Errorf("got %v", err)
	}
}
