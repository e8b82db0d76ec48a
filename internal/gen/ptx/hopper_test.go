package ptx

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

func TestLowersHopperOps(t *testing.T) {
	wantAll(t, lower(t, irtest.EveryHopperOp(t)).Text, "-mcpu=sm_90a -mattr=+ptx84", "align 1024",
		`"=f,=f,=f,=f,=f,=f,=f,=f,r,r,r,r,r,0,1,2,3,4,5,6,7,~{memory}"`, `sideeffect "griddepcontrol.wait;", "~{memory}"`)
	wantAll(t, lower(t, irtest.EveryOp(t)).Text, "-mcpu=sm_80", `sideeffect "//sm_90:griddepcontrol.wait;", "~{memory}"`)
}

func compile(t *testing.T, k *ir.Kernel) []byte {
	t.Helper()
	llc, err := FindLLC()
	if err != nil {
		t.Skip(err)
	}
	code, err := llc.Compile(lower(t, k))
	if err != nil {
		t.Fatal(err)
	}
	return code
}

// assemble returns what ptxas prints.
func assemble(t *testing.T, arch string, code []byte) string {
	t.Helper()
	ptxas, err := exec.LookPath("ptxas")
	if err != nil {
		t.Skip(err)
	}
	path := filepath.Join(t.TempDir(), "k.ptx")
	if err := os.WriteFile(path, code, 0o600); err != nil {
		t.Fatal(err)
	}
	out, err := exec.Command(ptxas, "-arch="+arch, path, "-o", path+".cubin").CombinedOutput()
	if err != nil {
		t.Fatalf("ptxas: %v\n%s", err, out)
	}
	return string(out)
}

func TestToolchainAssemblesHints(t *testing.T) {
	code := kernel.EnableHints(compile(t, irtest.EveryOp(t)))
	wantAll(t, string(code), ".target sm_90\n", "\tgriddepcontrol.wait;", "\tgriddepcontrol.launch_dependents;")
	if out := assemble(t, "sm_90", code); out != "" {
		t.Error(out)
	}
}

func TestToolchainKeepsProductsInFlight(t *testing.T) {
	assemble(t, "sm_90a", compile(t, irtest.EveryHopperOp(t)))
	for _, g := range []irtest.Gemm{
		{GroupShape: ir.GroupShape{Columns: 256, SharedA: true}, Swizzle: tile.Swizzle128, Feed: irtest.ByBulkCopy},
		{GroupShape: ir.GroupShape{Columns: 128, TransposedB: true}, Swizzle: tile.Swizzle64, Feed: irtest.ByCopies},
	} {
		code := compile(t, g.Kernel(t))
		if out := assemble(t, "sm_90a", code); out != "" || strings.Contains(string(code), "\t \n") {
			t.Errorf("%s has empty lines, or ptxas says: %s", g.Name(), out)
		}
	}
}
