//go:build amd64 || arm64

package cuda

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/kerf/kerf/internal/runtime/dynlib"
	"github.com/kerf/kerf/runtime/kernel"
)

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

func errorOf[T any](_ T, err error) error { return err }

func requireError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

// buildMock compiles the mock driver. At the end of the test, it must hold nothing.
func buildMock(t *testing.T, defines ...string) string {
	t.Helper()
	cc, err := exec.LookPath("cc")
	if err != nil {
		t.Skip("the mock driver needs a C compiler")
	}
	library := filepath.Join(t.TempDir(), "libmock.so")
	args := append([]string{"-shared", "-fPIC", "-o", library, "testdata/mock.c"}, defines...)
	if out, err := exec.CommandContext(t.Context(), cc, args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	live := must(must(dynlib.Open(library)).Find("mockLive"))
	t.Cleanup(func() {
		if n := int32(callC(live, nil)); n != 0 {
			t.Errorf("%d of the driver's resources were not released", n)
		}
	})
	return library
}

func openMock(t *testing.T) *Device {
	t.Helper()
	d := must(open(buildMock(t), 0))
	t.Cleanup(func() { must(0, d.Close()) })
	return d
}

func loadProbe(d *Device, sharedBytes int, image string) (kernel.Function, error) {
	// What follows the image in memory is not a NUL.
	return d.Load(&kernel.Kernel{Name: "probe", Threads: 96, SharedBytes: sharedBytes, Params: make([]kernel.Param, 3)},
		[]byte(image + "...")[:len(image)])
}

func readLaunch(d *Device, p kernel.Ptr) (record [8]uint64) {
	data := make([]byte, 64)
	must(0, d.Read(data, p))
	must(binary.Decode(data, binary.LittleEndian, &record))
	return record
}

// onNewThread runs do in a thread that no call has used, and that ends with it.
func onNewThread(do func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- do()
	}()
	return <-done
}

func TestOpenTellsAbsenceFromFailure(t *testing.T) {
	if _, err := open(filepath.Join(t.TempDir(), "absent.so"), 0); !errors.Is(err, ErrNoGPU) {
		t.Errorf("without a library: %v", err)
	}
	for _, c := range []struct {
		define  string
		ordinal int
		absent  bool
		want    string
	}{
		{"-DINIT=CUDA_ERROR_NO_DEVICE", 0, true, "cuInit"},
		{"-DINIT=CUDA_ERROR_STUB_LIBRARY", 0, true, "cuInit"},
		{"-DCOUNT=0", 0, true, "no device"},
		{"-DINIT=CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", 0, false, "does not start: cuInit: CUDA error 803"},
		{"-DCOUNT=2", 2, false, "no GPU 2; the driver finds 2"},
		{"-DMAJOR=7", 0, false, "Mock GPU has compute capability 7.6"},
		{"-DOLD", 0, false, "lacks cuGraphInstantiateWithFlags"},
		{"-DPINNING=CUDA_ERROR_OUT_OF_MEMORY", 0, false, "does not start: cuMemHostAlloc"},
	} {
		_, err := open(buildMock(t, c.define), c.ordinal)
		if requireError(t, err, c.want); errors.Is(err, ErrNoGPU) != c.absent {
			t.Errorf("%s: %v", c.define, err)
		}
	}
}

func TestSurveyGivesTheVersionOfADriverThatDoesNotStart(t *testing.T) {
	if version, count, err := survey(buildMock(t, "-DCOUNT=2")); version != (Version{12, 4}) || count != 2 || err != nil {
		t.Errorf("got %v, %d GPUs and %v", version, count, err)
	}
	if version, _, err := survey(buildMock(t, "-DINIT=CUDA_ERROR_NO_DEVICE")); version != (Version{12, 4}) || !errors.Is(err, ErrNoGPU) {
		t.Errorf("got %v and %v", version, err)
	}
}

// Busy goroutines move between threads, and the loader keeps its error in one.
func TestOpenKeepsTheLoadersReason(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent.so")
	var opening sync.WaitGroup
	for range 16 {
		opening.Go(func() {
			for range 2000 {
				if _, err := open(path, 0); !strings.Contains(err.Error(), path) {
					t.Errorf("got %q", err)
					return
				}
			}
		})
	}
	opening.Wait()
}

func TestInfoAndOutOfMemory(t *testing.T) {
	d := openMock(t)
	must(d.Alloc(1 << 20))
	if got := d.BusID(); got != "0000:3B:00.0" {
		t.Errorf("the bus id is %q", got)
	}
	want := kernel.DeviceInfo{Name: "Mock GPU", Multiprocessors: 84, Capability: 86, SharedBytes: 99 << 10, FreeBytes: 6<<30 - 1<<20, TotalBytes: 6 << 30}
	if got := d.Info(); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := d.DriverVersion().String() + " " + d.Capability().String(); got != "12.4 8.6" {
		t.Errorf("driver and capability are %s", got)
	}
	requireError(t, errorOf(d.Alloc(7<<30)), "out of GPU memory: 7.0 GiB wanted, and Mock GPU has 6.0 GiB free of 6.0 GiB")
}

// The mock copies late, so this fails if staging memory is reused too early.
func TestCopiesKeepTheirOrder(t *testing.T) {
	d, rng := openMock(t), rand.New(rand.NewPCG(1, 2))
	want, scratch := make([]byte, stagingParts*stagingBytes+999), make([]byte, stagingParts*stagingBytes+999)
	p, noise := must(d.Alloc(int64(len(want)))), rand.NewChaCha8([32]byte{})
	for round := range 40 {
		size := len(want) >> (round % 10 * 2)
		at := rng.IntN(len(want) - size + 1)
		must(noise.Read(scratch[:size]))
		copy(want[at:], scratch[:size])
		must(0, d.Write(p.Add(int64(at)), scratch[:size]))
	}
	must(0, errors.Join(d.Fill(p.Add(5), 3, 0xee), d.Fill(p, 0, 1), d.Write(p, nil), d.Read(scratch, p), d.Read(nil, 0)))
	if copy(want[5:], "\xee\xee\xee"); !bytes.Equal(scratch, want) {
		t.Error("the device's memory differs")
	}
	must(0, errors.Join(d.Fill(p, 1, 0), d.Free(p)))
	requireError(t, d.Free(p), "holds nothing")
}

func TestLaunchFromAnyThread(t *testing.T) {
	d := openMock(t)
	f, p := must(loadProbe(d, 70<<10, "probe")), must(d.Alloc(64))
	args := []uint64{uint64(p), 7, 1 << 40}
	must(0, onNewThread(func() error { return f.Launch(kernel.Grid{X: 5, Z: 3}, args) }))
	must(0, f.Launch(kernel.Grid{Y: 9}, args))
	if got, want := readLaunch(d, p), [8]uint64{5, 1, 3, 96, 1, 70 << 10, 7, 1 << 40}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	requireError(t, f.Launch(kernel.Grid{X: 1}, args[:2]), "takes 3 arguments")
	requireError(t, f.Launch(kernel.Grid{X: 1<<32 + 1}, args), "no GPU can launch")
}

func TestLoadErrors(t *testing.T) {
	d := openMock(t)
	requireError(t, errorOf(loadProbe(d, 100<<10, "probe")), "needs 102400 bytes of shared memory, and Mock GPU gives a block at most 101376")
	requireError(t, errorOf(loadProbe(d, 0, "garbled")), "line 3: unknown symbol")
	requireError(t, errorOf(loadProbe(d, 0, "future")), "for CUDA 12.4, is too old")
	requireError(t, errorOf(loadProbe(d, 0, "other")), "cuModuleGetFunction")
}

func TestGraphs(t *testing.T) {
	d := openMock(t)
	f, p := must(loadProbe(d, 0, "probe")), must(d.Alloc(64))
	launch := func() error { return f.Launch(kernel.Grid{X: 2}, []uint64{uint64(p), 0, 0}) }

	requireError(t, errorOf(d.Capture(func() error { return errors.Join(launch(), d.Fill(p, 1, 0)) })), "only launches")
	func() {
		defer func() { _ = recover() }()
		must(d.Capture(func() error { panic("in record") }))
	}()
	g := must(d.Capture(func() error { return errors.Join(launch(), onNewThread(launch)) }))
	if readLaunch(d, p)[0] != 0 {
		t.Error("a launch ran while it was captured")
	}
	if took := must(d.Time(func() error { return onNewThread(g.Launch) })); took != 500*time.Microsecond {
		t.Errorf("two of the mock's launches took %v", took)
	}
	if readLaunch(d, p)[0] != 2 {
		t.Error("the graph did not run")
	}
	must(0, errors.Join(g.Close(), g.Close()))
	requireError(t, g.Launch(), "closed")
	requireError(t, errorOf(d.Time(g.Launch)), "closed")
}

func TestAStepAllocatesNothing(t *testing.T) {
	d := openMock(t)
	f, p := must(loadProbe(d, 0, "probe")), must(d.Alloc(64))
	launch := func() error { return f.Launch(kernel.Grid{X: 2}, []uint64{uint64(p), 0, 0}) }
	g, args, data := must(d.Capture(launch)), []uint64{uint64(p), 0, 0}, make([]byte, 64)
	step := func() {
		must(0, errors.Join(d.Write(p, data), d.Fill(p, 4, 0), g.Launch(), f.Launch(kernel.Grid{X: 1}, args), d.Read(data, p)))
	}
	if n := testing.AllocsPerRun(50, step); n != 0 {
		t.Errorf("%g allocations", n)
	}
}

func TestFaultIsReportedAndAllIsReleased(t *testing.T) {
	d := must(open(buildMock(t), 0))
	f, p := must(loadProbe(d, 0, "probe")), must(d.Alloc(64))
	must(0, f.Launch(kernel.Grid{X: 1}, make([]uint64, 3)))
	const want = "cuStreamSynchronize: mock failure (CUDA_ERROR_ILLEGAL_ADDRESS)"
	requireError(t, d.Read(make([]byte, 4), p), want)
	requireError(t, d.Close(), want)
	must(0, d.Close())
	requireError(t, d.Write(p, []byte{1}), "closed")
}

func TestLoadsOverlap(t *testing.T) {
	d := openMock(t)
	before := len(d.owned)
	const loads = 64
	errs := make([]error, loads)
	var group sync.WaitGroup
	for i := range errs {
		group.Go(func() { errs[i] = errorOf(loadProbe(d, 64<<10, "probe")) })
	}
	group.Wait()
	if err := errors.Join(errs...); err != nil || len(d.owned) != before+loads {
		t.Errorf("%d modules are owned after %d loads: %v", len(d.owned)-before, loads, err)
	}
}

func TestWhichLaunchesOverlap(t *testing.T) {
	const hinted = "probe\n\t" + kernel.HintMark + "griddepcontrol.wait;\n"
	for _, c := range []struct {
		name, defines, setting, image string
		overlaps                      bool
		// early counts one plain launch and one that is captured.
		early int
	}{
		{"sm_90", "-DMAJOR=9", "", hinted, true, 2},
		{"sm_80", "-DMAJOR=8 -DNO_LAUNCH_EX", "", hinted, true, 0},
		{"no graph edges", "-DMAJOR=9 -DVERSION=12020", "", hinted, true, 1},
		{"turned off", "-DMAJOR=9", "0", hinted, true, 0},
		{"an image with no wait", "-DMAJOR=9", "", "probe\n// griddepcontrol.wait;", true, 0},
		{"a kernel that does not overlap", "-DMAJOR=9", "", hinted, false, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Setenv("KERF_OVERLAP", c.setting)
			library := buildMock(t, strings.Fields(c.defines)...)
			d := must(open(library, 0))
			defer func() { must(0, d.Close()) }()
			k := &kernel.Kernel{Name: "probe", Threads: 96, SharedBytes: 70 << 10, Params: make([]kernel.Param, 3), Overlaps: c.overlaps}
			f, p := must(d.Load(k, []byte(c.image))), must(d.Alloc(64))
			args := []uint64{uint64(p), 7, 1 << 40}
			launch := func() error { return f.Launch(kernel.Grid{X: 5, Z: 3}, args) }
			must(0, launch())
			must(d.Capture(launch))
			if got := int(callC(must(must(dynlib.Open(library)).Find("mockEarlyLaunches")), nil)); got != c.early {
				t.Errorf("%d launches were early, not %d", got, c.early)
			}
			if got, want := readLaunch(d, p), [8]uint64{5, 1, 3, 96, 1, 70 << 10, 7, 1 << 40}; got != want {
				t.Errorf("got %v, want %v", got, want)
			}
			if n := testing.AllocsPerRun(20, func() { must(0, launch()) }); n != 0 {
				t.Errorf("%g allocations", n)
			}
		})
	}
}

func TestKernelThatWantsL1AsksForTheLeastSharedMemory(t *testing.T) {
	if own, common := overlapCarveout(&kernel.Kernel{WantsL1: true}), overlapCarveout(&kernel.Kernel{}); own != 0 || common == 0 {
		t.Errorf("it asks for %d%%, and others for %d%%", own, common)
	}
}

func TestHopperKernelIsRefusedElsewhere(t *testing.T) {
	_, err := openMock(t).Load(&kernel.Kernel{Name: "probe", Threads: 128, Arch: kernel.HopperArch}, []byte("probe"))
	requireError(t, err, "it is for sm_90a alone, and Mock GPU has compute capability 8.6")
}
