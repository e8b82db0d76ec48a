package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/engine"
)

const tieredPlan = `version: 1
recent: 16
tiers:
  - {tokens: 16, keys: int8, values: int8}
  - {name: cold, keys: int4, values: int4}
overrides:
  - {layers: 0, tier: cold, keys: int8}
`

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func TestTraceHasALineForEachStep(t *testing.T) {
	dir := tinyModel(t)
	trace, plan := filepath.Join(dir, "trace.jsonl"), writeFile(t, dir, "plan.yaml", tieredPlan)
	results(t, dir, strings.Repeat("a", 70), "--raw", "--max-tokens", "3", "--kv", plan, "--trace", trace)
	steps := jsonLines[engine.StepTrace](t, outcome{out: readFile(t, trace)})
	if len(steps) != 3 || steps[0].Rows != 70 || steps[2].Step != 2 || steps[2].Version != 1 {
		t.Fatalf("got %+v", steps)
	}
	// In both layers, token 71 reads pages 0, 3 and 4 exact, 2 from the first tier and 1 from the last.
	for format, want := range map[string][2]int64{"f16": {6, 6}, "int8": {2, 4}, "int8/int4": {1, 1}, "int4": {1, 1}} {
		if got := steps[2].Formats[format]; got.PagesRead != want[0] || got.ResidentPages != want[1] {
			t.Errorf("%s: %+v, want pages read and held %v", format, got, want)
		}
	}
}

func TestAFailedRunKeepsTheEarlierTrace(t *testing.T) {
	dir, out := tinyModel(t), t.TempDir()
	trace, plan := writeFile(t, out, "trace.jsonl", "earlier"), writeFile(t, dir, "plan.yaml", tieredPlan)
	for want, args := range map[string][]string{
		"kerf: the prompt is too long": {strings.Repeat("a", 200), "--trace", trace},
		"is an input of this run":      {"a", "--kv", plan, "--trace", plan},
		"holds tensors":                {"a", "--trace", filepath.Join(dir, "model.safetensors")},
		"is not a regular file":        {"a", "--trace", out},
		"no such file or directory":    {"a", "--trace", filepath.Join(out, "gone", "trace")},
	} {
		expectFailure(t, kerf(t, "", runArgs(dir, args...)...), want)
	}
	if files, _ := os.ReadDir(out); len(files) != 1 || readFile(t, trace) != "earlier" || readFile(t, plan) != tieredPlan {
		t.Errorf("a file changed, or one was left: %v", files)
	}
}
