package cuda

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestToolchainCompilesHopperKernelsForAnyTarget(t *testing.T) {
	nvcc, err := exec.LookPath("nvcc")
	if err != nil {
		t.Skip(err)
	}
	path := filepath.Join(t.TempDir(), "k.cu")
	if err := os.WriteFile(path, []byte(source(t, wideGemm.Kernel(t))), 0o600); err != nil {
		t.Fatal(err)
	}
	for target, runs := range map[string]bool{"compute_80": false, "compute_90": false, "compute_90a": true} {
		if out, err := exec.Command(nvcc, "-gencode=arch="+target+",code="+target, "-ptx", path, "-o", path+".ptx").CombinedOutput(); err != nil || len(out) > 0 {
			t.Fatalf("%s: nvcc: %v\n%s", target, err, out)
		}
		ptx, err := os.ReadFile(path + ".ptx")
		if err != nil || strings.Contains(string(ptx), "wgmma.mma_async") != runs || strings.Contains(string(ptx), "trap;") == runs {
			t.Errorf("%s: the PTX has the wrong kernel (%v)", target, err)
		}
	}
}
