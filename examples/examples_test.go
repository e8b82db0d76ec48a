// Package examples_test follows docs/hosts.md from outside the checkout, with no network.
package examples_test

import (
	"cmp"
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kerf/kerf/runtime/device"
)

const kerf = "github.com/kerf/kerf"

var toolchain = flag.Bool("toolchain", false, "build and run the examples, which needs llc and nvcc")

func must[T any](x T, err error) T {
	if err != nil {
		panic(err)
	}
	return x
}

// project is a user's folder.
type project struct {
	*testing.T
	dir, checkout string
}

// copyOf leaves out what running the example in place has built.
func copyOf(t *testing.T, example string) project {
	if !*toolchain {
		t.Skip("it needs -toolchain")
	}
	p := project{t, filepath.Join(t.TempDir(), "my project"), must(filepath.Abs(".."))}
	must(0, os.CopyFS(p.dir, os.DirFS(example)))
	must(0, os.RemoveAll(filepath.Join(p.dir, "kernels")))
	return p
}

// moduleOf starts from Kerf's own requirements, which stand in for the downloads of `go mod tidy`.
func moduleOf(t *testing.T, example string) project {
	p := copyOf(t, example)
	for _, name := range []string{"go.mod", "go.sum"} {
		p.write(name, string(must(os.ReadFile(filepath.Join(p.checkout, name)))))
	}
	p.run("go", "mod", "edit", "-module=example.com/"+example, "-require="+kerf+"@v0.0.0", "-replace="+kerf+"="+p.checkout, "-tool="+kerf+"/cmd/kerfc")
	return p
}

func (p project) read(name string) string {
	return string(must(os.ReadFile(filepath.Join(p.dir, name))))
}

func (p project) write(name, text string) {
	must(0, os.WriteFile(filepath.Join(p.dir, name), []byte(text), 0o600))
}

func (p project) try(name string, args ...string) (string, error) {
	cmd := exec.CommandContext(p.Context(), name, args...)
	cmd.Dir = p.dir
	cmd.Env = append(cmd.Environ(), "GOPROXY=off", "GOWORK=off", "CGO_ENABLED=0")
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (p project) run(name string, args ...string) string {
	p.Helper()
	out, err := p.try(name, args...)
	if err != nil {
		p.Fatalf("%s %q: %v\n%s", name, args, err, out)
	}
	return out
}

func (p project) want(out, pattern string) {
	p.Helper()
	if !regexp.MustCompile(pattern).MatchString(out) {
		p.Errorf("the output does not match %q:\n%s", pattern, out)
	}
}

func TestToolchainAttention(t *testing.T) {
	p := moduleOf(t, "attention")
	p.run("go", "generate")
	p.run("go", "vet", "./...")
	p.run("go", "build")
	p.want(p.run("./attention"), `token 129 differs from plain attention by \d`)
	if strings.Contains(p.read("attention"), "decode_d128_vq4_vq4_p16_h4.ptx") {
		t.Error("the program embeds the shipped kernels beside its own")
	}
	p.want(p.run("go", "test", "-vet=off", "-v"), `(?s)PASS: TestGolden.*decode_d80_mine_mine.*PASS: TestReference`)

	p.write("spec.yaml", strings.Replace(p.read("spec.yaml"), "bits: 6", "bits: 5", 1))
	out, _ := p.try("go", "test", "-vet=off", "-run", "Golden")
	p.want(out, "(?s)run `go generate`.*stale: decode_d80_mine_mine.*FAIL")
}

func TestToolchainStream(t *testing.T) {
	p := moduleOf(t, "stream")
	p.run("go", "vet")
	p.run("go", "build")
	// This model has GPU kernels, and the other one a tokenizer.
	fixtures, model := filepath.Join(p.checkout, "internal/runtime/cpu/testdata"), filepath.Join(p.dir, "model")
	must(0, os.CopyFS(model, os.DirFS(filepath.Join(fixtures, "llama"))))
	p.write("model/tokenizer.json", string(must(os.ReadFile(filepath.Join(fixtures, "trains/tokenizer.json")))))
	answer := p.run("go", "-C", p.checkout, "run", "./cmd/kerf", "run", model, "THE", "--raw", "--temperature=0", "--max-tokens=8", "--json")
	var want struct{ Text string }
	must(0, json.NewDecoder(strings.NewReader(answer)).Decode(&want))
	p.want(p.run("./stream", "-kv=f16", "-max-tokens=8", model, "THE"), "^"+regexp.QuoteMeta(want.Text)+"\n$")
	p.want(p.run("./stream", "-kv=f16", "-timeout=0", model, "THE"), `stopped after \d+ tokens: context deadline exceeded`)
}

func TestToolchainCPlusPlus(t *testing.T) {
	p := copyOf(t, "cpp")
	nvcc := cmp.Or(os.Getenv("KERF_NVCC"), "nvcc")
	p.run("go", "-C", p.checkout, "run", "./cmd/kerfc", "build", filepath.Join(p.dir, "spec.yaml"), "-o", filepath.Join(p.dir, "kernels"))
	const strict = " -Xcompiler=-Wall,-Wextra "
	p.want(p.run("sh", "-c", `"$0" -arch=sm_80`+strict+`-o decode decode.cpp kernels/list_decode.cu kernels/append_*.cu kernels/encode_*.cu kernels/decode_*.cu`, nvcc), `^$`)

	// The shipped header has every family of kernels.
	for _, name := range []string{"shipped.c", "shipped.cpp", "shipped.cu"} {
		p.write(name, "#include <kernels.h>\n")
		p.want(p.run(nvcc, "-arch=sm_80", strings.TrimSpace(strict), "-I", filepath.Join(p.checkout, "generated"), "-c", name), `^$`)
	}
	if gpu, err := device.Open(0); err == nil {
		must(0, gpu.Close())
		p.want(p.run("./decode"), "the worst error is")
	}
}
