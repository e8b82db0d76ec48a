package cuda

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/tile"
)

var wideGemm = irtest.Gemm{GroupShape: ir.GroupShape{Columns: 256, SharedA: true}, Swizzle: tile.Swizzle128, Feed: irtest.ByBulkCopy}

func TestSumsKeepTheirVariables(t *testing.T) {
	text := source(t, wideGemm.Kernel(t))
	for part, want := range map[string]int{
		"#define SUMS_": 1, "settle(SUMS_1);": 2, "wgmma256_f16_shared(SUMS_1,": 4, `"+f"(d127)`: 1, "__align__(1024)": 1, " = sum": 0,
	} {
		if got := strings.Count(text, part); got != want {
			t.Errorf("%q comes %d times, not %d", part, got, want)
		}
	}
	for line := range strings.SplitSeq(text+source(t, irtest.EveryHopperOp(t)), "\n") {
		if len(line) > lineWidth {
			t.Errorf("too long: %s", line)
		}
	}
}

func TestTiedArgumentThatLivesOnIsCopied(t *testing.T) {
	text := source(t, irtest.Kernel(t, "k", func(b *tile.Builder) {
		out := b.Param("out", ir.Ptr, "")
		x := out.Word(0).AsFloat().Add(1).Named("x")
		out.Store(0, x.Apply(ir.Settle).Named("y"), x)
	}))
	if want := "float y = x;\n  settle(y);\n  store2(out, as_int(y), as_int(x));"; !strings.Contains(text, want) {
		t.Errorf("want %q in\n%s", want, text)
	}
}

func TestToolchainKeepsProductsInFlight(t *testing.T) {
	nvcc, err := exec.LookPath("nvcc")
	if err != nil {
		t.Skip(err)
	}
	for k, silent := range map[*ir.Kernel]bool{irtest.EveryHopperOp(t): false, wideGemm.Kernel(t): true} {
		path := filepath.Join(t.TempDir(), "k.cu")
		if err := os.WriteFile(path, []byte(source(t, k)), 0o600); err != nil {
			t.Fatal(err)
		}
		out, err := exec.Command(nvcc, "-gencode=arch=compute_90a,code=sm_90a", "-cubin", path, "-o", path+"bin").CombinedOutput()
		if err != nil || silent && len(out) > 0 {
			t.Errorf("%s: nvcc: %v\n%s", k.Name, err, out)
		}
	}
}
