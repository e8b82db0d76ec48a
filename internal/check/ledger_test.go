package check

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/runtime/kernel"
)

func TestKernelsThatCannotRunAreSkipped(t *testing.T) {
	kernels := []kernel.Kernel{{Name: "plain"}, {Name: "hopper", Arch: kernel.HopperArch}, {Name: "large", SharedBytes: 2000}}
	book := ledger{}
	book.add(Result{Kernel: "plain", Detail: "wrong"})
	book.fail("hopper", "it does not load")
	book.skipUnfit(kernels, kernel.DeviceInfo{Capability: 80, SharedBytes: 1000})
	want := []Result{
		{Kernel: "plain", Detail: "wrong"},
		{Kernel: "hopper", OK: true, Skipped: true, Detail: "it needs sm_90a"},
		{Kernel: "large", OK: true, Skipped: true, Detail: "it needs 2000 bytes of shared memory"},
	}
	if diff := cmp.Diff(want, book.results(kernels, func(string) bool { return true })); diff != "" {
		t.Error(diff)
	}
}
