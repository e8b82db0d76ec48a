//go:build amd64 || arm64

package nccl

import (
	"errors"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/kerf/kerf/internal/runtime/backend"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// buildMock compiles the mock library. At the end of the test, it must have no communicators left.
func buildMock(t *testing.T, defines ...string) (name string, waiting func() int32) {
	t.Helper()
	cc, err := exec.LookPath("cc")
	if err != nil {
		t.Skip("the mock library needs a C compiler")
	}
	name = filepath.Join(t.TempDir(), "libmock.so")
	args := append([]string{"-shared", "-fPIC", "-pthread", "-o", name, "testdata/mock.c"}, defines...)
	if out, err := exec.CommandContext(t.Context(), cc, args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	must(t, err)
	var live func() int32
	purego.RegisterLibFunc(&live, handle, "mockLive")
	purego.RegisterLibFunc(&waiting, handle, "mockWaiting")
	t.Cleanup(func() {
		if n := live(); n != 0 {
			t.Errorf("%d communicators are left", n)
		}
	})
	return name, waiting
}

type mockDevice int

func (d mockDevice) Ordinal() int                             { return int(d) }
func (d mockDevice) OnStream(queue func(uintptr) error) error { return queue(100 + uintptr(d)) }

func pinned(t *testing.T, values []float32) backend.Floats {
	var pinner runtime.Pinner
	pinner.Pin(&values[0])
	t.Cleanup(pinner.Unpin)
	return backend.Floats{Device: kernel.Ptr(uintptr(unsafe.Pointer(&values[0]))), Count: len(values)}
}

func TestRanksGetTheSumsAndEachOthersRuns(t *testing.T) {
	name, _ := buildMock(t)
	c, err := open(name, []Device{mockDevice(3), mockDevice(1)})
	must(t, err)
	var ranks sync.WaitGroup
	for i, values := range [][]float32{{1, 2, 7}, {10, 20, 7}} {
		floats := pinned(t, values[:2])
		ranks.Go(func() {
			if err := c.Rank(i).AllReduce(floats); err != nil || !slices.Equal(values, []float32{11, 22, 7}) {
				t.Errorf("rank %d has %v and %v", i, values, err)
			}
			runs := [][]float32{{1, 2, 0, 0, 7}, {0, 0, 3, 4, 7}}[i]
			if err := c.Rank(i).AllGather(pinned(t, runs[:4])); err != nil || !slices.Equal(runs, []float32{1, 2, 3, 4, 7}) {
				t.Errorf("rank %d has gathered %v and %v", i, runs, err)
			}
		})
	}
	ranks.Wait()
	must(t, c.Close())

	c, err = open(name, []Device{mockDevice(0)})
	must(t, err)
	floats := pinned(t, make([]float32, 4))
	if count := testing.AllocsPerRun(20, func() { must(t, errors.Join(c.Rank(0).AllReduce(floats), c.Rank(0).AllGather(floats))) }); count > 0 {
		t.Errorf("a call makes %v allocations", count)
	}
	must(t, c.Close())
}

func TestAnAbortFreesARankThatWaits(t *testing.T) {
	name, waiting := buildMock(t)
	c, err := open(name, []Device{mockDevice(0), mockDevice(1)})
	must(t, err)
	floats, ended := pinned(t, make([]float32, 4)), make(chan error)
	go func() { ended <- c.Rank(0).AllReduce(floats) }()
	for waiting() == 0 {
		runtime.Gosched()
	}
	c.Abort()
	if first, later := <-ended, c.Rank(1).AllReduce(floats); first == nil || !errors.Is(later, errEnded) {
		t.Errorf("the calls give %v and %v", first, later)
	}
	must(t, c.Close())
}

func TestFailuresToOpenSayWhy(t *testing.T) {
	current, _ := buildMock(t)
	old, _ := buildMock(t, "-DVERSION=2804")
	for name, want := range map[string]string{
		filepath.Join(t.TempDir(), "none.so"): "LD_LIBRARY_PATH",
		old:                                   "is version 2.8; install it",
		current:                               "ncclCommInitAll: invalid usage",
	} {
		if _, err := open(name, []Device{mockDevice(0), mockDevice(0)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// With one rank a sum or a gather is a copy, which shows that the call ran, and when.
func TestOneRankOnAGPU(t *testing.T) {
	gpu, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrNoGPU) {
		t.Skip(err)
	}
	must(t, err)
	defer func() { must(t, gpu.Close()) }()
	const count = 1000
	from, err := gpu.Alloc(8 * count)
	must(t, err)
	to := from.Add(4 * count)
	expect := func(what string, queue func() error, want float32) {
		t.Helper()
		got := slices.Repeat([]float32{2.5}, count)
		must(t, errors.Join(gpu.Write(from, vec.Bytes(got)), gpu.Fill(to, 4*count, 0), queue(), gpu.Read(vec.Bytes(got), to)))
		if got[0] != want || got[count-2] != want || got[count-1] != 0 {
			t.Errorf("%s leaves %v … %v, want %v and a last zero", what, got[0], got[count-2:], want)
		}
	}
	for _, aborts := range []bool{false, true} {
		c, err := Open([]Device{gpu})
		if errors.Is(err, ErrMissing) {
			t.Skip(err)
		}
		must(t, err)
		reduce := func() error {
			r, all := c.ranks[0], backend.Floats{Device: from, Count: count}
			return errors.Join(r.AllReduce(all), r.AllGather(all), r.reduce(to, from, count/2), r.gather(to.Add(4*count/2), from, count/2-1))
		}
		var graph kernel.Graph
		expect("a call", reduce, 2.5)
		expect("a capture", func() (err error) {
			graph, err = gpu.Capture(reduce)
			return err
		}, 0)
		expect("a replay", graph.Launch, 2.5)
		expect("another replay", graph.Launch, 2.5)
		if aborts {
			c.Abort()
		}
		must(t, errors.Join(graph.Close(), c.Close()))
	}
}
