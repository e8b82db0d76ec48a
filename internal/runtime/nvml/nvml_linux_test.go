//go:build amd64 || arm64

package nvml

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ebitengine/purego"

	"github.com/kerf/kerf/internal/runtime/cuda"
)

// buildMock compiles the mock library. At the end of the test, it must have been shut down.
func buildMock(t *testing.T, defines string) string {
	t.Helper()
	cc, err := exec.LookPath("cc")
	if err != nil {
		t.Skip("the mock library needs a C compiler")
	}
	name := filepath.Join(t.TempDir(), "libmock.so")
	args := append([]string{"-shared", "-fPIC", "-o", name, "testdata/mock.c"}, strings.Fields(defines)...)
	if out, err := exec.CommandContext(t.Context(), cc, args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		t.Fatal(err)
	}
	var users func() int32
	purego.RegisterLibFunc(&users, handle, "mockUsers")
	t.Cleanup(func() {
		if n := users(); n != 0 {
			t.Errorf("with %q, NVML is left with %d users", defines, n)
		}
	})
	return name
}

// readTwice returns two headrooms, or the first error.
func readTwice(name, busID string) string {
	s, err := open(name, busID)
	if err != nil {
		return err.Error()
	}
	first, firstErr := s.Headroom()
	second, _ := s.Headroom()
	if err := errors.Join(firstErr, s.Close()); err != nil {
		return err.Error()
	}
	return fmt.Sprint(first, second)
}

func TestHeadroomAndItsFailures(t *testing.T) {
	const gpu = "0000:3B:00.0"
	for _, c := range []struct{ defines, busID, want string }{
		{"-DOLD", gpu, "7 -2"},
		{"-DTHRESHOLD=3", gpu, "4 -5"},
		{"-DTHRESHOLD=3 -DOLD", gpu, "NVML cannot read the slowdown temperature: Not Supported"},
		{"-DTEMPERATURE=15", gpu, "NVML cannot read the temperature: GPU is lost"},
		{"-DINIT=9", gpu, "NVML cannot start: Driver Not Loaded"},
		{"", "0000:01:00.0", "NVML cannot find the GPU at 0000:01:00.0: Not Found"},
	} {
		if got := readTwice(buildMock(t, c.defines), c.busID); got != c.want {
			t.Errorf("%q gave %q, want %q", c.defines, got, c.want)
		}
	}
	for _, name := range []string{filepath.Join(t.TempDir(), "absent.so"), buildMock(t, "-DnvmlShutdown=other")} {
		if got := readTwice(name, gpu); !strings.HasPrefix(got, "NVML is missing") {
			t.Errorf("%s gave %q", name, got)
		}
	}
}

func TestTheRealGPUIsFoundByCUDAsBusID(t *testing.T) {
	device, err := cuda.Open(0)
	if errors.Is(err, cuda.ErrNoGPU) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	s, err := Open(device.BusID())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	headroom, err := s.Headroom()
	if t.Logf("the GPU at %s is %d °C below its slowdown temperature", device.BusID(), headroom); err != nil || headroom < -20 || headroom > 100 {
		t.Errorf("that cannot be: %v", err)
	}
}
