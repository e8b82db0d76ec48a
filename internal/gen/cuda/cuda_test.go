package cuda

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/tile"
)

func source(t *testing.T, k *ir.Kernel) string {
	t.Helper()
	text, err := Print(k)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

type params struct {
	*tile.Builder
	out, n, x tile.Val
}

func TestStatements(t *testing.T) {
	for _, c := range []struct {
		name  string
		build func(b params)
		want  string
	}{
		{"parentheses", func(b params) {
			b.out.Store(0, b.n.Add(1).Mul(3).Sub(b.n.Sub(2)), b.n.Shr(2).And(7).Or(b.Int(1).Shl(b.n)))
			b.out.Store(8, b.n.Add(-1).Lt(-5).Not().Select(b.Int(1), 2), b.x.Neg().Neg().Sub(-1))
		}, `
  store2(out, (n + 1) * 3 - (n - 2), ((n >> 2) & 7) | (1u << n));
  store2<8>(out, !(int(n - 1) < -5) ? 1u : 2, as_int(-(-x) - -1.0f));`},

		{"a product is not fused into a sum", func(b params) {
			b.out.Store(0, b.x.Mul(3).Neg().Add(1), b.x.Mul(5).Fma(2, 1))
		}, `
  store2(out, as_int(-__fmul_rn(x, 3.0f) + 1.0f), as_int(fmaf(x * 5.0f, 2.0f, 1.0f)));`},

		{"names", func(b params) {
			b.Note("A remark\nint injected;")
			b.out.Store(0, b.n.Add(1).Named("float"), b.n.Add(2).Named("n"), b.n.Add(3).Named("2 */ NULL"), b.n.Add(4).Named("store4"))
		}, `
  // A remark
  // int injected;
  const u32 float_2 = n + 1;
  const u32 n_2 = n + 2;
  const u32 v2_null = n + 3;
  const u32 store4_2 = n + 4;
  store4(out, float_2, n_2, v2_null, store4_2);`},

		{"a carried value is one variable", func(b params) {
			sum := b.Var("sum", b.Int(0))
			b.For("i", 0, b.n, 1, func(i tile.Val) {
				b.For("j", i, b.n, 2, func(j tile.Val) {
					b.If(j.Ne(4), func() { sum.Set(sum.Add(j)) })
				})
			})
			b.out.Store(0, sum.Val)
		}, `
  u32 sum = 0;
  #pragma unroll 1
  for (u32 i = 0; int(i) < int(n); ++i) {
    #pragma unroll 1
    for (u32 j = i; int(j) < int(n); j += 2) {
      if (j != 4) {
        sum += j;
      }
    }
  }
  store1(out, sum);`},

		{"swap", func(b params) {
			p, q := b.Var("p", b.Int(1)), b.Var("q", b.n)
			b.For("i", 0, b.n, 1, func(tile.Val) { p.Val, q.Val = q.Val, p.Val })
			b.out.Store(0, p.Val)
		}, `
  u32 p = 1, q = n;
  #pragma unroll 1
  for (u32 i = 0; int(i) < int(n); ++i) {
    const auto old_p = p;
    p = q;
    q = old_p;
  }
  store1(out, p);`},
	} {
		t.Run(c.name, func(t *testing.T) {
			text := source(t, irtest.Kernel(t, "k", func(b *tile.Builder) {
				c.build(params{b, b.Param("out", ir.Ptr, ""), b.Param("n", ir.I32, ""), b.Param("x", ir.F32, "")})
			}))
			_, body, _ := strings.Cut(text, "\n) {")
			if diff := cmp.Diff(c.want+"\n}\n", body); diff != "" {
				t.Errorf("(-want +got)\n%s", diff)
			}
		})
	}
}

func TestDefinesOnlyWhatItCalls(t *testing.T) {
	text := source(t, irtest.Lookups(t, 16))
	for name, want := range map[string]bool{"u32 prmt(": true, "void stream4(": true, "mma": false, "#include": false} {
		if strings.Contains(text, name) != want {
			t.Errorf("holds %q: %t", name, !want)
		}
	}
}

func TestPrintsEveryOp(t *testing.T) {
	text := source(t, irtest.EveryOp(t))
	if text != source(t, irtest.EveryOp(t)) {
		t.Error("two runs differ")
	}
	for line := range strings.SplitSeq(text, "\n") {
		if len(line) > lineWidth {
			t.Errorf("too long: %s", line)
		}
	}
}

func TestToolchainCompilesEveryOp(t *testing.T) {
	nvcc, err := exec.LookPath("nvcc")
	if err != nil {
		t.Skip(err)
	}
	path := filepath.Join(t.TempDir(), "k.cu")
	if err := os.WriteFile(path, []byte(source(t, irtest.EveryOp(t))), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command(nvcc, "-arch=sm_80", "-cubin", path, "-o", path+"bin").CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("nvcc: %v\n%s", err, out)
	}
}
