package cuda

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/sim"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	randomKernels = 80
	outputBytes   = 16 * ir.WarpLanes
)

// hostShim is as much of CUDA as the random kernels need.
const hostShim = `#include <stdio.h>
#define __device__
#define __global__
#define __forceinline__
#define __launch_bounds__(threads, blocks)
struct uint2 { unsigned x, y; };
struct uint4 { unsigned x, y, z, w; } threadIdx;
uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
int min(int x, int y) { return x < y ? x : y; }
unsigned __float_as_uint(float x) { unsigned u; __builtin_memcpy(&u, &x, 4); return u; }
float __uint_as_float(unsigned u) { float x; __builtin_memcpy(&x, &u, 4); return x; }
float __fmul_rn(float x, float y) { return x * y; }
void run(void (*kernel)(char*)) {
  uint4 out[32] = {};
  for (threadIdx.x = 0; threadIdx.x < 32; threadIdx.x++) kernel((char*)out);
  fwrite(out, sizeof out, 1, stdout);
}
`

// program writes random code that swaps, aliases and keeps old copies of its variables.
type program struct {
	*tile.Builder
	random *rand.Rand
	slot   tile.Val
	vars   []*tile.Var
	kept   []tile.Val
}

func (p *program) value(depth int) tile.Val {
	switch n := p.random.IntN(10); {
	case depth > 0 && n < 7:
		return p.combine(p.value(depth-1), p.value(depth-1))
	case n%5 == 0:
		return p.Int([]int{1, 3, -1, -7, 1 << 19, 1<<31 - 1, -1 << 31}[p.random.IntN(7)])
	case n%5 == 1:
		return p.kept[p.random.IntN(len(p.kept))]
	}
	return p.variable().Val
}

func (p *program) variable() *tile.Var { return p.vars[p.random.IntN(len(p.vars))] }

func (p *program) combine(x, y tile.Val) tile.Val {
	switch p.random.IntN(12) {
	case 0:
		return x.Sub(y)
	case 1:
		return x.Mul(y)
	case 2:
		return x.Div(y.Or(1))
	case 3:
		return x.Shr(y.And(31))
	case 4:
		return x.Shl(y.And(31))
	case 5:
		return x.Min(y)
	case 6:
		return x.Lt(y).Or(x.Eq(3).Not()).And(y.Le(x.Add(1))).Select(x, y)
	case 7:
		return x.Apply(ir.IToF).Mul(0.3).Sub(y.And(0x3fffffff).AsFloat().Neg().Add(2)).AsInt()
	case 8, 9:
		return x.Xor(y)
	}
	return x.Add(y)
}

func (p *program) block(depth int) {
	vars, kept := len(p.vars), len(p.kept)
	for range 2 + p.random.IntN(4) {
		p.statement(depth)
	}
	p.vars, p.kept = p.vars[:vars], p.kept[:kept]
}

func (p *program) statement(depth int) {
	switch n := p.random.IntN(12); {
	case n < 2 && depth > 0:
		start := p.value(0)
		p.For("i", start, start.Min(1<<30).Add(p.value(0).And(3)), 1, func(i tile.Val) {
			p.kept = append(p.kept, i)
			p.block(depth - 1)
			p.kept = p.kept[:len(p.kept)-1]
		})
	case n < 4 && depth > 0:
		p.IfElse(p.value(1).And(4).Eq(0), func() { p.block(depth - 1) }, func() { p.block(depth - 1) })
	case n == 4:
		a, b := p.variable(), p.variable()
		a.Val, b.Val = b.Val, a.Val
	case n == 5:
		p.kept = append(p.kept, p.value(1))
	case n == 6:
		p.vars = append(p.vars, p.Var([]string{"", "a", "b"}[p.random.IntN(3)], p.value(1)))
	case n == 7:
		p.slot.Store(0, p.value(1))
		for _, word := range p.slot.Load(0, 2)[:1+p.random.IntN(2)] {
			p.variable().Set(word)
		}
	default:
		p.variable().Set(p.value(p.random.IntN(3)))
	}
}

func randomKernel(t *testing.T, seed uint64) *ir.Kernel {
	return irtest.Kernel(t, fmt.Sprintf("k%d", seed), func(b *tile.Builder) {
		p := &program{Builder: b, random: rand.New(rand.NewPCG(seed, 1)), kept: []tile.Val{b.Thread()}}
		p.slot = b.Param("out", ir.Ptr, "").At(b.Thread(), 16)
		for i, name := range []string{"a", "a", "b", ""} {
			p.vars = append(p.vars, b.Var(name, b.Thread().Mul(0x9e3779b1+i)))
		}
		p.block(3)
		p.block(3)
		p.slot.Store(0, tile.Values(p.vars)...)
	})
}

func simulate(t *testing.T, k *ir.Kernel) []byte {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dev := sim.New([]*ir.Kernel{k}, sim.Options{})
	out, err := dev.Alloc(outputBytes)
	must(err)
	must(dev.Fill(out, outputBytes, 0))
	function, err := dev.Function(k.Name)
	must(err)
	must(function.Launch(kernel.Grid{X: 1}, []uint64{uint64(out)}))
	result := make([]byte, outputBytes)
	must(dev.Read(result, out))
	return result
}

func TestRandomKernelsMatchTheSimulator(t *testing.T) {
	compiler, err := exec.LookPath("c++")
	if err != nil {
		t.Skip(err)
	}
	var kernels []*ir.Kernel
	var definitions, calls strings.Builder
	for seed := range uint64(randomKernels) {
		k := randomKernel(t, seed)
		kernels = append(kernels, k)
		fmt.Fprintf(&definitions, "namespace n%d {\n%s}\n", seed, source(t, k))
		fmt.Fprintf(&calls, "run(n%d::%s);\n", seed, k.Name)
	}
	path := filepath.Join(t.TempDir(), "kernels")
	text := fmt.Sprintf("%s%sint main() {\n%s}\n", hostShim, &definitions, &calls)
	if err := os.WriteFile(path+".cc", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	// With -ftrapv, signed overflow ends the program.
	if out, err := exec.Command(compiler, "-std=c++17", "-ftrapv", "-ffp-contract=off", "-o", path, path+".cc").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	// A wrongly printed loop may never end.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	got, err := exec.CommandContext(ctx, path).Output()
	if err != nil || len(got) != randomKernels*outputBytes {
		t.Fatalf("%d bytes of output: %v", len(got), err)
	}
	for i, k := range kernels {
		if !bytes.Equal(got[i*outputBytes:][:outputBytes], simulate(t, k)) {
			t.Fatalf("C++ and the simulator disagree on\n%s\n%s", k, source(t, k))
		}
	}
}
