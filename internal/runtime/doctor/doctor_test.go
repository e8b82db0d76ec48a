package doctor

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/runtime/cuda"
	"github.com/kerf/kerf/internal/runtime/hub"
	"github.com/kerf/kerf/runtime/kernel"
)

var (
	hopper = kernel.DeviceInfo{Name: "H100", Capability: 90, SharedBytes: 227 << 10}
	ampere = kernel.DeviceInfo{Name: "A10", Capability: 86, SharedBytes: 99 << 10}
)

// fakeGPU refuses PTX that holds some text.
type fakeGPU struct {
	kernel.Device
	refuses string
}

func (fakeGPU) Info() kernel.DeviceInfo { return hopper }
func (fakeGPU) Close() error            { return nil }

func (g fakeGPU) Load(_ *kernel.Kernel, image []byte) (kernel.Function, error) {
	if g.refuses != "" && bytes.Contains(image, []byte(g.refuses)) {
		return nil, errors.New("refused")
	}
	return nil, nil
}

func expect(t *testing.T, checks []Check, status Status, text string) {
	t.Helper()
	if !slices.ContainsFunc(checks, func(c Check) bool {
		return c.Status == status && strings.Contains(c.Detail+" -> "+c.Remedy, text) && (status == OK) == (c.Remedy == "")
	}) {
		t.Errorf("no %s with %q is in %+v", status, text, checks)
	}
}

func TestDriversAndGPUs(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "")
	noDevice := fmt.Errorf("%w: none", cuda.ErrNoGPU)
	for _, c := range []struct {
		major, count       int
		surveyErr, openErr error
		refuses            string
		status             Status
		want               string
	}{
		{surveyErr: noDevice, status: Note, want: "CPU -> for a GPU, install"},
		{major: 12, surveyErr: noDevice, status: Note, want: "unset CUDA_VISIBLE_DEVICES"},
		{major: 12, surveyErr: errors.New("mismatch"), status: Problem, want: "mismatch -> see what nvidia-smi says"},
		{surveyErr: errors.New("too old; update it"), status: Problem, want: "too old -> update it"},
		{major: 12, count: 1, openErr: errors.New("sm_75"), status: Problem, want: "sm_75 -> pass --device cpu"},
		{major: 12, count: 1, refuses: ".version", status: Problem, want: "refused -> update the driver"},
		{major: 12, count: 1, refuses: ".version 8.4", status: Note, want: "CUDA 12.4"},
		{major: 12, count: 2, status: Note, want: "no NCCL -> install it"},
	} {
		checks, _ := checkGPUs(driver{
			func() (cuda.Version, int, error) { return cuda.Version{Major: c.major}, c.count, c.surveyErr },
			func(int) (kernel.Device, error) { return fakeGPU{refuses: c.refuses}, c.openErr },
			func() error { return errors.New("no NCCL; install it") },
		})
		expect(t, checks, c.status, c.want)
		if c.count == 2 {
			expect(t, checks, OK, "H100, sm_90")
		}
	}
}

func TestKernelsForAnotherChip(t *testing.T) {
	lib, err := kernel.Open(generated.Files)
	if err != nil {
		t.Fatal(err)
	}
	on := func(chip kernel.DeviceInfo) []Check {
		return []Check{describe("mine", lib, []kernel.DeviceInfo{chip}, Problem)}
	}
	expect(t, on(hopper), OK, "intact")
	expect(t, on(ampere), Problem, "the matmuls of w8a8-fp8")
	lib.Kernel(lib.Attention[0].Decode).SharedBytes = 228 << 10
	expect(t, on(hopper), Problem, "cannot run "+lib.Attention[0].Decode+" -> ")
}

func TestCacheFolders(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if c := checkModelCache(hub.Setup{CacheDir: filepath.Join(dir, "not", "yet")}); c.Status == Problem {
		t.Errorf("a folder that can be made gives %+v", c)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the check left %v", entries)
	}
	blocked := filepath.Join(file, "cache")
	expect(t, []Check{checkModelCache(hub.Setup{CacheDir: blocked})}, Problem, "set HF_HOME")
	expect(t, []Check{checkModelCache(hub.Setup{CacheDir: blocked, Offline: true})}, OK, blocked)
	for _, name := range []string{"HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"} {
		t.Setenv(name, "")
	}
	t.Setenv("HF_HOME", file)
	expect(t, checkHub()[:1], Problem, "set HF_HOME")

	chips := []kernel.DeviceInfo{hopper}
	t.Setenv("CUDA_CACHE_DISABLE", "0")
	t.Setenv("CUDA_CACHE_PATH", dir)
	expect(t, checkDriverCache(chips), OK, dir)
	t.Setenv("CUDA_CACHE_PATH", blocked)
	expect(t, checkDriverCache(chips), Note, "set CUDA_CACHE_PATH")
	t.Setenv("CUDA_CACHE_DISABLE", "1")
	expect(t, checkDriverCache(chips), Note, "unset CUDA_CACHE_DISABLE")
}
