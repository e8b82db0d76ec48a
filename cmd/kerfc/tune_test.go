package main

import (
	"context"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/kerf/kerf/generated"
	"github.com/kerf/kerf/internal/gen/build"
	"github.com/kerf/kerf/internal/tune"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	shippedEntrySpec = "version: 1\nattention: [{head_dim: 64, group: 4, keys: f16, values: f16}]\ndecoder: [{weights: bf16}]\n"
	someTuning       = `version: 1
device: Test GPU
decoder:
  - {weight_bits: 16, tiles: [{method: staged, rows: 16, outputs: 64, warps: 2, stages: 2}]}
attention:
  - {head_dim: 64, group: 4, keys: f16, values: f16, page_tokens: 16, decode_warps: 32}
  - {head_dim: 96, group: 4, keys: f16, values: f16, page_tokens: 16, decode_warps: 8}
`
)

func TestTunedKernelsComeBeforeShippedOnesUnderTheirOwnNames(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the stand-in for llc is a shell script")
	}
	enter(t, map[string]string{"spec.yaml": shippedEntrySpec, "tuning.yaml": someTuning, "llc": fakeLLC})
	t.Setenv("KERF_LLC", "./llc")
	_, stderr, status := kerfc(t, "build spec.yaml --tuning tuning.yaml -o out")
	if status != 0 || !strings.HasPrefix(stderr, "tuning.yaml:7:5: no attention entry has f16/f16 at head dim 96") {
		t.Fatalf("status %d\n%s", status, stderr)
	}
	shipped, err := kernel.Open(generated.Files)
	must(t, err)
	lib, err := kernel.Open(os.DirFS("out"), generated.Files)
	must(t, err)
	explained := succeed(t, "explain spec.yaml --tuning tuning.yaml")
	for _, name := range []string{lib.Attention[0].Decode, lib.Decoders[0].Kernels["matmul_staged16x64_w2_s2"]} {
		if !strings.HasSuffix(name, "_w32") && !strings.HasSuffix(name, "staged16x64_w2_s2") || shipped.Kernel(name) != nil {
			t.Errorf("%q is not a tuned kernel's own name", name)
		}
		if !strings.Contains(explained, name) || !strings.HasPrefix(succeed(t, "check spec.yaml --tuning tuning.yaml --only "+name), "ok") {
			t.Errorf("%s was not explained and checked", name)
		}
	}
}

func TestTuneRefusesBeforeItNeedsAGPU(t *testing.T) {
	enter(t, map[string]string{"spec.yaml": shippedEntrySpec, "tuning.yaml": someTuning, "train.yaml": "version: 1\ntensor_train: [{in: [8, 8], out: [8, 8]}]"})
	for line, want := range map[string]string{
		"tune train.yaml -o t.yaml --only chain":       "these specs have none",
		"tune spec.yaml -o spec.yaml":                  "spec.yaml:1:1: this is a spec, not a tuning file",
		"tune spec.yaml --output=":                     "-o is empty",
		"tune spec.yaml -o none/t.yaml":                "cannot write none/t.yaml",
		"tune spec.yaml -o t.yaml --only a,,b":         "--only has an empty text",
		"tune spec.yaml -o t.yaml --max-shared 99":     "such as 99KiB",
		"tune spec.yaml -o t.yaml --model ./none":      "none",
		"build spec.yaml -o out --tuning=":             "--tuning is empty",
		"build spec.yaml -o out --tuning missing.yaml": "missing.yaml",
	} {
		if _, stderr, status := kerfc(t, line); status == 0 || !strings.Contains(stderr, want) || strings.Count(stderr, "\n")-strings.Count(stderr, "\n  ") != 1 {
			t.Errorf("%s: status %d, %q; want %q", line, status, stderr, want)
		}
	}
	if text, err := os.ReadFile("spec.yaml"); string(text) != shippedEntrySpec {
		t.Errorf("the spec is now %q, %v", text, err)
	}
}

// twelveWarpsWin is a lab with no GPU.
type twelveWarpsWin struct{}

func (twelveWarpsWin) Prepare(*tune.Candidate) error { return nil }
func (twelveWarpsWin) Check(*tune.Candidate) error   { return nil }

func (twelveWarpsWin) Time(_ context.Context, c *tune.Candidate) (float64, error) {
	if c.Name == "12 warps" {
		return 1, nil
	}
	return 2, nil
}

func TestTuneKeepsTheChoicesThatItDoesNotSearch(t *testing.T) {
	enter(t, map[string]string{"spec.yaml": shippedEntrySpec, "tuning.yaml": someTuning})
	c := &tuneCommand{specFiles: specFiles{[]string{"spec.yaml"}}, Output: "tuning.yaml", Only: []string{"decode"}}
	specs, err := build.LoadSpecs(c.Specs...)
	must(t, err)
	space, err := c.readChoices()
	must(t, err)
	if err := c.moveTo(space, kernel.DeviceInfo{Name: "Other GPU"}); err == nil || !strings.Contains(err.Error(), "has choices for Test GPU") {
		t.Errorf("on another GPU: got %v", err)
	}
	must(t, c.moveTo(space, kernel.DeviceInfo{Name: "Test GPU"}))
	must(t, c.search(t.Context(), specs, space, twelveWarpsWin{}))
	text, err := os.ReadFile("tuning.yaml")
	must(t, err)
	for _, want := range []string{`device: "Test GPU"`, "outputs: 64, warps: 2", "decode_warps: 12}\n  - {head_dim: 96", "decode_warps: 8}"} {
		if !strings.Contains(string(text), want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}
