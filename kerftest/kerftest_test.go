package kerftest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/spec"
	"github.com/kerf/kerf/kerftest"
	"github.com/kerf/kerf/runtime/kernel"
)

const train = "version: 1\ntensor_train:\n  - {in: [4, 8], out: [16, 4], ranks: [2]}\n"

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file.yaml")
	must(0, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func sourceOf(t *testing.T, text string) kerftest.Source {
	return kerftest.Source{Specs: []string{file(t, text)}}
}

// built writes a source's folder with a stand-in for llc.
func built(t *testing.T, source kerftest.Source) string {
	llc, dir := file(t, "#!/bin/sh\nif [ \"$1\" = --version ]; then echo LLVM version 22 nvptx64; else cat; fi\n"), t.TempDir()
	must(0, os.Chmod(llc, 0o700))
	t.Setenv("KERF_LLC", llc)
	must(0, build.Write(must(build.Compile(must(spec.Load(source.Specs...)))), dir, build.Options{}))
	return dir
}

// recorder keeps what a helper reports.
type recorder struct {
	testing.TB
	failures, logs string
}

func (r *recorder) Logf(format string, args ...any)   { r.logs += fmt.Sprintf(format, args...) }
func (r *recorder) Errorf(format string, args ...any) { r.failures += fmt.Sprintf(format, args...) }
func (r *recorder) Fatal(args ...any)                 { r.Fatalf("%v", args[0]) }

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func record(t *testing.T, helper func(testing.TB)) *recorder {
	r, done := &recorder{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		helper(r)
	}()
	<-done
	return r
}

func wantFailure(t *testing.T, want string, helper func(testing.TB)) {
	t.Helper()
	if got := record(t, helper).failures; !strings.Contains(got, want) {
		t.Errorf("the failures are %q, want %q", got, want)
	}
}

func TestGolden(t *testing.T) {
	source := sourceOf(t, train)
	dir := built(t, source)
	source.Golden(t, dir)
	sourceOf(t, "\ufeff"+strings.ReplaceAll(train, "\n", "\r\n")).Golden(t, dir)
	for want, other := range map[string]kerftest.Source{
		"stale: manifest.json":   sourceOf(t, strings.Replace(train, "[16, 4]", "[16, 8]", 1)),
		"file.yaml:2:1":          sourceOf(t, strings.Replace(train, "tensor_train", "tensor_trian", 1)),
		"no kernel is asked for": sourceOf(t, "version: 1\n"),
		"has no Specs":           {},
		"absent.yaml":            {Specs: source.Specs, Tuning: filepath.Join(dir, "absent.yaml")},
	} {
		wantFailure(t, want, func(t testing.TB) { other.Golden(t, dir) })
	}
	wantFailure(t, "run `go generate`", func(t testing.TB) { source.Golden(t, filepath.Join(dir, "absent")) })
}

// idle is a device whose kernels do nothing.
type idle struct{ kernel.Device }

func (d idle) Load(*kernel.Kernel, []byte) (kernel.Function, error) { return d, nil }
func (idle) Launch(kernel.Grid, []uint64) error                     { return nil }

func TestReference(t *testing.T) {
	source := sourceOf(t, train)
	if r := record(t, source.Reference); r.failures != "" || !strings.Contains(r.logs, "has a relative error of") {
		t.Errorf("failures %q, logs %q", r.failures, r.logs)
	}
	folder, dev := os.DirFS(built(t, source)), must(source.Simulator())
	defer dev.Close()
	kerftest.ReferenceOn(t, dev, folder)
	wantFailure(t, "has a relative error of", func(t testing.TB) { kerftest.ReferenceOn(t, idle{dev}, folder) })
}

func TestSimulatorLoadsOnlyWhatItsSpecsBuild(t *testing.T) {
	const entry = "attention:\n  - {head_dim: 32, group: 1, keys: mine, values: mine}\n"
	withSeed := func(seed int) kerftest.Source {
		return sourceOf(t, fmt.Sprintf("version: 1\nformats:\n  mine: {code: f16, transform: hadamard, seed: %d}\n%s", seed, entry))
	}
	lib := must(kernel.Open(os.DirFS(built(t, withSeed(1)))))
	for i, source := range []kerftest.Source{withSeed(1), withSeed(2), sourceOf(t, train)} {
		_, err := generated.LoadAppend(must(source.Simulator()), lib, lib.Attention[0].Append)
		if refused := err != nil && strings.Contains(err.Error(), "run `go generate`"); refused != (i > 0) {
			t.Errorf("source %d: %v", i, err)
		}
	}
}
