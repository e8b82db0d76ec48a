package build

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/tile"
	"github.com/kerf/kerf/runtime/kernel"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want %q", err, text)
	}
}

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func storing(t *testing.T, name string, value int) *ir.Kernel {
	return irtest.Kernel(t, name, func(b *tile.Builder) { b.Param("out", ir.Ptr, "").Store(0, b.Int(value)) })
}

func unitOf(t *testing.T, kernels ...*ir.Kernel) *Unit {
	t.Helper()
	u, err := NewUnit(kernel.Manifest{}, kernels)
	must(t, err)
	return u
}

// mockLLC installs an llc that runs script on each module.
func mockLLC(t *testing.T, script string) {
	path := filepath.Join(t.TempDir(), "llc")
	text := "#!/bin/sh\nif [ \"$1\" = --version ]; then echo LLVM version 22 nvptx64; exit; fi\n" + script + "\n"
	must(t, os.WriteFile(path, []byte(text), 0o700))
	t.Setenv("KERF_LLC", path)
}

func noLLC(t *testing.T) { t.Setenv("KERF_LLC", filepath.Join(t.TempDir(), "absent")) }

// built returns a unit of kernels a and b, and its folder.
func built(t *testing.T) (*Unit, string) {
	mockLLC(t, "cat")
	u, dir := unitOf(t, storing(t, "a", 1), storing(t, "b", 2)), filepath.Join(t.TempDir(), "new", "out")
	must(t, Write(u, dir, Options{}))
	return u, dir
}

func put(t *testing.T, dir, name, text string) {
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

func get(t *testing.T, dir, name string) string {
	data, err := os.ReadFile(filepath.Join(dir, name))
	must(t, err)
	return string(data)
}

// touched returns the files that change adds, replaces or removes.
func touched(t *testing.T, dir string, change func()) []string {
	before := stats(t, dir)
	change()
	var names []string
	for name, now := range stats(t, dir) {
		if old := before[name]; old == nil || !os.SameFile(old, now) || !old.ModTime().Equal(now.ModTime()) {
			names = append(names, name)
		}
		delete(before, name)
	}
	names = append(names, sortedKeys(before)...)
	slices.Sort(names)
	return names
}

func drift(t *testing.T, u *Unit, dir string) []string {
	lines, err := Drift(u, dir)
	must(t, err)
	return lines
}

func TestNewUnit(t *testing.T) {
	if u := unitOf(t, storing(t, "a", 1), storing(t, "a", 1)); len(u.Kernels) != 1 || len(u.Manifest.Kernels) != 1 {
		t.Errorf("equal kernels are kept %d times", len(u.Kernels))
	}
	for want, other := range map[string]*ir.Kernel{
		"two different kernels are named a": storing(t, "a", 2),
		"would share a file":                storing(t, "A", 1),
		"cannot be the name of a kernel":    storing(t, "../a", 1),
	} {
		_, err := NewUnit(kernel.Manifest{}, []*ir.Kernel{storing(t, "a", 1), other})
		wantError(t, err, want)
	}
}

func TestWriteMakesAFolderThatOpens(t *testing.T) {
	u, dir := built(t)
	wantEqual(t, sortedKeys(stats(t, dir)), []string{"a.cu", "a.ptx", "b.cu", "b.ptx", "kernels.go", "kernels.h", "manifest.json"})
	lib, err := kernel.Open(os.DirFS(dir))
	must(t, err)
	wantEqual(t, lib.Manifest, u.Manifest)
}

func TestAnAlteredManifestIsRefused(t *testing.T) {
	u, dir := built(t)
	whole := get(t, dir, kernel.ManifestFile)
	open := func(text string) error {
		put(t, dir, kernel.ManifestFile, text)
		_, err := kernel.Open(os.DirFS(dir))
		return err
	}
	must(t, open("\ufeff"+strings.NewReplacer("\n", "\r\n", ",", ", ").Replace(whole)))

	altered := strings.Replace(whole, `"shared_bytes":0`, `"shared_bytes":16`, 1)
	lines := strings.SplitAfter(altered, "\n")
	must(t, open(lines[0]+strings.Join(lines[2:], "")))
	wantError(t, open(altered), "run `kerfc build` again, or if you edited it, delete its `sha256` line")

	for _, text := range []string{altered, strings.Replace(whole, `"version": 1`, `"version": "1"`, 1), strings.Replace(whole, `"kernels"`, `"k"`, 1)} {
		wantError(t, open(text), "run `kerfc build` again")
		must(t, Write(u, dir, Options{}))
		wantEqual(t, get(t, dir, kernel.ManifestFile), whole)
	}
}

func TestWriteTouchesOnlyWhatChanged(t *testing.T) {
	u, dir := built(t)
	changed := unitOf(t, storing(t, "a", 1), storing(t, "b", 3))
	noLLC(t)
	wantEqual(t, touched(t, dir, func() { must(t, Write(u, dir, Options{})) }), nil)
	mockLLC(t, "cat; echo another version")
	wantEqual(t, touched(t, dir, func() { must(t, Write(changed, dir, Options{})) }), []string{"b.cu", "b.ptx"})
}

func TestWriteRemovesOnlyItsOwnFiles(t *testing.T) {
	_, dir := built(t)
	put(t, dir, "mine.cu", "// mine")
	put(t, dir, "copy.ptx", get(t, dir, "b.ptx"))
	must(t, Write(unitOf(t, storing(t, "a", 1)), dir, Options{}))
	wantEqual(t, sortedKeys(stats(t, dir)), []string{"a.cu", "a.ptx", "copy.ptx", "kernels.go", "kernels.h", "manifest.json", "mine.cu"})
}

func TestWriteKeepsTheUsersFiles(t *testing.T) {
	u, _ := built(t)
	for _, name := range []string{"manifest.json", "kernels.go", "kernels.h", "a.cu", "b.ptx"} {
		dir := t.TempDir()
		put(t, dir, name, `{"version": 1, "name": "my app"}`)
		wantEqual(t, touched(t, dir, func() { wantError(t, Write(u, dir, Options{}), name+" was not written by kerfc") }), nil)
	}
}

func TestWriteKeepsTheUsersFilesAmongItsOwn(t *testing.T) {
	for _, name := range []string{"manifest.json", "kernels.go", "kernels.h", "a.cu", "b.ptx"} {
		u, dir := built(t)
		put(t, dir, name, `{"version": 1, "name": "my app"}`)
		wantEqual(t, touched(t, dir, func() { wantError(t, Write(u, dir, Options{}), name+" was not written by kerfc") }), nil)
	}
}

func TestBindingsJoinThePackageOfTheirFolder(t *testing.T) {
	u, dir := built(t)
	for _, step := range []struct{ file, text, want string }{
		{"tool.go", "//go:build ignore\n\npackage tool\n", "out"},
		{"app.go", "package main\n", "main"},
		{"app.go", "package my_kernels\n", "my_kernels"},
		{"a_test.go", "package my_kernels_test\n", "my_kernels"},
	} {
		put(t, dir, step.file, step.text)
		must(t, Write(u, dir, Options{}))
		if !strings.Contains(get(t, dir, "kernels.go"), "\npackage "+step.want+"\n") {
			t.Errorf("beside %q, the bindings are not in package %s", step.text, step.want)
		}
	}
}

func TestWriteRepairsDamage(t *testing.T) {
	u, dir := built(t)
	for _, name := range sortedKeys(stats(t, dir)) {
		whole := get(t, dir, name)
		for _, damaged := range []string{"", whole[:len(whole)-9]} {
			put(t, dir, name, damaged)
			wantEqual(t, drift(t, u, dir), []string{"stale: " + name})
			must(t, Write(u, dir, Options{}))
			wantEqual(t, get(t, dir, name), whole)
		}
	}
}

func TestFilesSavedOnWindowsAreCurrentAndRewritten(t *testing.T) {
	u, dir := built(t)
	for _, name := range sortedKeys(stats(t, dir)) {
		whole := get(t, dir, name)
		for _, mark := range []string{"", "\ufeff"} {
			put(t, dir, name, mark+strings.ReplaceAll(whole, "\n", "\r\n"))
			wantEqual(t, drift(t, u, dir), nil)
			must(t, Write(u, dir, Options{}))
			wantEqual(t, get(t, dir, name), whole)
		}
	}
}

func TestFailureLeavesTheFolderAlone(t *testing.T) {
	_, dir := built(t)
	other := unitOf(t, storing(t, "c", 3))
	mockLLC(t, "echo out of registers >&2; exit 1")
	wantEqual(t, touched(t, dir, func() { wantError(t, Write(other, dir, Options{}), "out of registers") }), nil)
	noLLC(t)
	wantEqual(t, touched(t, dir, func() {
		wantError(t, Write(other, dir, Options{}), "install LLVM 19 or later")
		wantError(t, Write(other, filepath.Join(dir, "new"), Options{}), "install LLVM 19 or later")
		wantError(t, Write(other, filepath.Join(dir, "a.cu"), Options{}), "not a directory")
	}), nil)
}

func TestDrift(t *testing.T) {
	u, dir := built(t)
	noLLC(t)
	wantEqual(t, drift(t, u, dir), nil)
	wantEqual(t, drift(t, unitOf(t, storing(t, "a", 1), storing(t, "b", 3)), dir), []string{"stale: b.cu", "stale: b.ptx"})
	wantEqual(t, drift(t, unitOf(t, storing(t, "a", 1)), dir),
		[]string{"orphaned: b.cu", "orphaned: b.ptx", "stale: kernels.go", "stale: kernels.h", "stale: manifest.json"})
	must(t, os.Rename(filepath.Join(dir, "a.ptx"), filepath.Join(dir, "c.ptx")))
	wantEqual(t, drift(t, u, dir), []string{"missing: a.ptx", "orphaned: c.ptx"})
}

// recorder is a device that keeps the last image that it was given.
type recorder struct {
	kernel.Device
	image []byte
}

func (r *recorder) Load(_ *kernel.Kernel, image []byte) (kernel.Function, error) {
	r.image = image
	return nil, nil
}

func imageOfA(t *testing.T, lib *kernel.Library) []byte {
	var dev recorder
	_, err := lib.Load(&dev, "a", lib.Kernel("a").Params)
	must(t, err)
	return dev.image
}

func TestReuseNeedsNoLLC(t *testing.T) {
	u, dir := built(t)
	noLLC(t)
	reuse, second := Options{Reuse: os.DirFS(dir)}, t.TempDir()
	must(t, Write(u, second, reuse))
	wantEqual(t, drift(t, u, second), nil)

	lib, err := u.PTXLibrary(reuse)
	must(t, err)
	wantEqual(t, string(imageOfA(t, lib)), get(t, dir, "a.ptx"))
	_, err = unitOf(t, storing(t, "a", 5)).PTXLibrary(reuse)
	wantError(t, err, "KERF_LLC")
}
