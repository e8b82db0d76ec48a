package main

import (
	"bytes"
	"crypto/sha256"
	"debug/buildinfo"
	"debug/elf"
	"debug/macho"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

var slow = flag.Bool("release", false, "build every archive and install from a clone; needs make, git, tar and llc")

const (
	checkout   = "../.."
	host       = runtime.GOOS + "/" + runtime.GOARCH
	largestBin = 40e6
	// ownSpec has a format, and a head dim, that are not shipped.
	ownSpec = "version: 1\nformats:\n  mine: {transform: hadamard, code: codebook, bits: 3, dims: 2}\n" +
		"attention:\n  - {head_dim: 32, group: 2, keys: mine, values: mine}\n"
)

// cLibrary is the parts of glibc, and those of macOS that Go's own certificate checks and resolver take.
var cLibrary = []string{
	"libc.so.6", "libdl.so.2", "libpthread.so.0",
	"libSystem.B.dylib", "libresolv.9.dylib", "CoreFoundation", "Security",
}

func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	text, err := output(cmd)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(text))
}

// clone commits the working tree to a new repository, whose path has a space.
func clone(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "my clone")
	for name := range strings.SplitSeq(run(t, checkout, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"), "\x00") {
		if data, err := os.ReadFile(filepath.Join(checkout, name)); err == nil {
			put(filepath.Join(dir, name), string(data))
		}
	}
	run(t, dir, "git", "init")
	run(t, dir, "git", "add", ".")
	run(t, dir, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false", "commit", "-m", "All")
	return dir
}

// unpack checks an archive against its checksum, and returns the folder in it.
func unpack(t *testing.T, dist, version, target string) string {
	folder, dir := "kerf-"+version+"-"+strings.ReplaceAll(target, "/", "-"), t.TempDir()
	archive := filepath.Join(dist, folder+".tar.gz")
	line := fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(must(os.ReadFile(archive))), filepath.Base(archive))
	if !bytes.Contains(must(os.ReadFile(filepath.Join(dist, "kerf-"+version+".sha256"))), line) {
		t.Errorf("the checksums lack %s", line)
	}
	run(t, dir, "tar", "xzf", archive)
	return filepath.Join(dir, folder)
}

func model() string {
	return must(filepath.Abs(filepath.Join(checkout, "internal/runtime/cpu/testdata/llama")))
}

// runModel draws a token from an empty folder and with no environment, and returns how far its
// log-probability is from that in transformers.
func runModel(t *testing.T, kerf []string, flags ...string) float64 {
	t.Helper()
	var want struct {
		Tokens []int
		After  []struct {
			Length   int
			LogProbs []float64
		}
	}
	must(0, json.Unmarshal(must(os.ReadFile(filepath.Join(model(), "expected.json"))), &want))
	last, batch := want.After[len(want.After)-1], filepath.Join(t.TempDir(), "batch.jsonl")
	put(batch, fmt.Sprintf(`{"prompt": %s}`, must(json.Marshal(want.Tokens[:last.Length]))))
	var got struct {
		Tokens   []int
		LogProbs []float64
	}
	args := slices.Concat([]string{"env", "-i"}, kerf, []string{"run", model(), "--batch", batch, "--max-tokens=1", "--device=cpu", "--json"}, flags)
	must(0, json.Unmarshal([]byte(run(t, t.TempDir(), args...)), &got))
	return math.Abs(got.LogProbs[0] - last.LogProbs[got.Tokens[0]])
}

func checkRuns(t *testing.T, kerf ...string) {
	t.Helper()
	// The cache rounds to f16.
	if distance := runModel(t, kerf); !(distance < 0.02) {
		t.Errorf("%s is %g from transformers", kerf, distance)
	}
}

func checkContents(t *testing.T, dir, target string) {
	path := filepath.Join(dir, "kerf")
	binary := must(os.ReadFile(path))
	var imports []string
	if strings.HasPrefix(target, "linux/") {
		imports = must(must(elf.NewFile(bytes.NewReader(binary))).ImportedLibraries())
	} else {
		imports = must(must(macho.NewFile(bytes.NewReader(binary))).ImportedLibraries())
	}
	t.Logf("%s: kerf has %d bytes, and imports %s", target, len(binary), imports)
	if len(binary) >= largestBin || slices.ContainsFunc(imports, func(name string) bool { return !slices.Contains(cLibrary, filepath.Base(name)) }) {
		t.Error("kerf is too large, or needs more than the C library")
	}
	// A stripped binary still names its functions, for stack traces.
	for _, compiler := range []string{"/kerf/internal/spec.", "/kerf/internal/ir.", "/kerf/internal/gen/"} {
		if bytes.Contains(binary, []byte(compiler)) || !bytes.Contains(must(os.ReadFile(path+"c")), []byte(compiler)) {
			t.Errorf("%s must be in kerfc alone", compiler)
		}
	}
	terms := string(must(os.ReadFile(filepath.Join(dir, "NOTICES"))))
	for _, module := range slices.Concat(must(buildinfo.ReadFile(path)).Deps, must(buildinfo.ReadFile(path+"c")).Deps) {
		if !strings.Contains(terms, module.Path+"@"+module.Version+": ") {
			t.Errorf("NOTICES lacks %s", module.Path)
		}
	}
	if !bytes.Contains(must(os.ReadFile(filepath.Join(dir, "LICENSE"))), []byte("Apache License")) {
		t.Error("LICENSE is not Apache's")
	}
}

func checkVersions(t *testing.T, dir, want string) {
	t.Helper()
	for _, name := range []string{"kerf", "kerfc"} {
		if got := run(t, dir, "./"+name, "--version"); !strings.HasPrefix(got, name+" ") || !strings.HasSuffix(got, want) {
			t.Errorf("the version is %q, want %s", got, want)
		}
	}
}

func TestInstalling(t *testing.T) {
	if !*slow {
		t.Skip("pass -release")
	}
	source := clone(t)
	t.Run("go install", func(t *testing.T) {
		bin := t.TempDir()
		// With the release's settings, the two share their compiled packages. auto is Go's default, which GOFLAGS may have changed.
		run(t, source, "env", "GOBIN="+bin, "CGO_ENABLED=0", "go", "install", "-trimpath", "-buildvcs=auto", "./cmd/...")
		checkVersions(t, bin, run(t, source, "git", "rev-parse", "--short=12", "HEAD"))
		checkRuns(t, filepath.Join(bin, "kerf"))
	})
	run(t, source, "git", "-c", "tag.gpgsign=false", "tag", "v1.2.3")
	t.Run("archives", func(t *testing.T) { testArchives(t, source) })
	t.Run("spec", func(t *testing.T) { testSpec(t, source) })
	if changes := run(t, source, "git", "status", "--porcelain"); changes != "" {
		t.Errorf("the clone changed:\n%s", changes)
	}
}

func testArchives(t *testing.T, source string) {
	dist, again := filepath.Join(source, "dist"), filepath.Join(t.TempDir(), "my dist")
	run(t, source, "make", "release")
	run(t, checkout, "env", "GOARM64=v8.2", "TZ=Asia/Tokyo", "make", "release", "VERSION=v1.2.3", "DIST="+again)
	const sums = "kerf-v1.2.3.sha256"
	if first, second := must(os.ReadFile(filepath.Join(dist, sums))), must(os.ReadFile(filepath.Join(again, sums))); !bytes.Equal(first, second) {
		t.Errorf("two folders give different archives:\n%s\n%s", first, second)
	}
	for _, target := range []string{"linux/amd64", "linux/arm64", "darwin/arm64"} {
		dir := unpack(t, dist, "v1.2.3", target)
		checkContents(t, dir, target)
		// Debian's qemu-user and libc6-arm64-cross.
		const armRoot = "/usr/aarch64-linux-gnu"
		qemu, noQEMU := exec.LookPath("qemu-aarch64")
		_, noRoot := os.Stat(armRoot)
		switch {
		case target == host:
			checkVersions(t, dir, " v1.2.3")
			checkRuns(t, filepath.Join(dir, "kerf"))
		case target == "linux/arm64" && noQEMU == nil && noRoot == nil:
			checkRuns(t, qemu, "-L", armRoot, filepath.Join(dir, "kerf"))
		default:
			t.Logf("%s is built, and not run", target)
		}
	}
}

func testSpec(t *testing.T, source string) {
	spec, dist := filepath.Join(t.TempDir(), "my own's.yaml"), t.TempDir()
	put(spec, ownSpec)
	build := func(dir string) []byte {
		run(t, dir, "make", "release", "VERSION=v1.2.3", "SPEC="+spec, "TARGETS="+host, "DIST="+dist)
		return must(os.ReadFile(must(filepath.Glob(filepath.Join(dist, "kerf-v1.2.3+kernels.*.sha256")))[0]))
	}
	if !bytes.Equal(build(source), build(checkout)) || len(must(os.ReadDir(dist))) != 2 {
		t.Error("two folders give different archives")
	}
	must(0, os.Remove(spec))
	version := strings.TrimSuffix(strings.TrimPrefix(must(os.ReadDir(dist))[1].Name(), "kerf-"), ".sha256")
	dir := unpack(t, dist, version, host)
	checkContents(t, dir, host)
	checkVersions(t, dir, " "+version)
	kerf := filepath.Join(dir, "kerf")
	if distance := runModel(t, []string{kerf}, "--kv=mine"); !(distance > 0 && distance < 2) {
		t.Errorf("with a 3-bit cache, the result is %g from transformers", distance)
	}
	config := filepath.Join(t.TempDir(), "config.json")
	for headDim, format := range map[int]string{32: "mine", 64: "vq4"} {
		put(config, fmt.Sprintf(`{"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 1, "hidden_size": 64, "head_dim": %d,
			"intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 32, "max_position_embeddings": 64}`, headDim))
		if got := run(t, dir, kerf, "inspect", filepath.Dir(config), "--kv", format, "--json"); !strings.Contains(got, `"gpu_kernels":true`) {
			t.Errorf("%s has no kernels: %s", format, got)
		}
	}
	if got := run(t, dir, "env", "-i", "HOME="+t.TempDir(), "CUDA_VISIBLE_DEVICES=-1", kerf, "doctor"); !strings.Contains(got, "embedded from your spec") {
		t.Errorf("the doctor says:\n%s", got)
	}
}
