//go:build amd64 || arm64

package cuda

import (
	"runtime"
	"testing"

	"github.com/kerf/kerf/internal/runtime/dynlib"
	"github.com/kerf/kerf/runtime/kernel"
)

func TestGuestSharesTheStreamAndLeavesTheRest(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	library := buildMock(t, "-DMAJOR=9")
	host := must(open(library, 0))
	defer func() { must(0, host.Close()) }()
	record := must(host.Alloc(64))

	const otherContext = 12345
	must(0, host.cu.call(host.cu.setContext, otherContext))
	guest := must(attach(library, host.context, host.stream))
	if info := guest.Info(); info.Name != "Mock GPU" || info.TotalBytes == 0 || guest.overlaps {
		t.Errorf("the guest is %+v, and overlaps is %v", info, guest.overlaps)
	}
	probe := must(loadProbe(guest, 64<<10, "probe"))
	must(0, probe.Launch(kernel.Grid{X: 3}, []uint64{uint64(record), 7, 9}))
	must(0, guest.Close())
	if current := callC(must(must(dynlib.Open(library)).Find("mockCurrent")), nil); current != otherContext {
		t.Errorf("the guest left context %d current", current)
	}
	if got, want := readLaunch(host, record), [8]uint64{3, 1, 1, 96, 1, 64 << 10, 7, 9}; got != want {
		t.Errorf("the host sees the launch %v, want %v", got, want)
	}

	requireError(t, errorOf(attach(library, 0, 0)), "context is null")
	requireError(t, errorOf(attach(library, otherContext, 0)), "cuCtxPushCurrent")
}
