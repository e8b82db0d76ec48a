package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/runtime/kernel"
)

func inspect(t *testing.T, args ...string) map[string]any {
	t.Helper()
	return jsonLines[map[string]any](t, kerf(t, "", append([]string{"inspect", "--json"}, args...)...))[0]
}

func TestInspectCountsCodesAndScales(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "config.json", strings.Replace(tinyConfig, `"head_dim": 64`, `"head_dim": 48`, 1))
	for kv, want := range map[string]float64{"f16": 2 * 192, "vq4": 2 * 52, "f16/tq2": 2 * 110, "pca32/f16": 2 * 132} {
		got := inspect(t, dir, "--kv", kv)
		if got["architecture"] != "LlamaForCausalLM" || got["layers"] != 2.0 || got["kv_bytes_per_token"] != want || got["gpu_kernels"] != false {
			t.Errorf("--kv %s gave %v", kv, got)
		}
	}
	if out := kerf(t, "", "inspect", dir).out; !strings.Contains(out, "384 a token, 60 KiB for the whole context") {
		t.Error(out)
	}
}

func TestBudgetFlagsReplaceOrRemoveAPlans(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "config.json", tinyConfig)
	plans := sparsePlans(t)
	for own, other := range map[string]string{"select": "evict", "evict": "select"} {
		got := inspect(t, dir, "--kv", plans[own], "--"+own+"=0", "--"+other+"=2K")
		if method, _ := got[other].(map[string]any); got[own] != nil || method["tokens"] != 2048.0 {
			t.Errorf("in place of %s, got %v", own, got)
		}
		expectFailure(t, kerf(t, "", "inspect", dir, "--"+own+"=-1"), "--"+own+" is -1")
	}
}

func TestInspectShowsWhatWindowsHold(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "config.json", `{"architectures": ["Gemma3ForCausalLM"], "num_hidden_layers": 6, "num_attention_heads": 2,
		"num_key_value_heads": 1, "head_dim": 64, "sliding_window": 64, "max_position_embeddings": 1024}`)
	// Five of the six layers have the window, and a token takes 256 bytes in each.
	got := inspect(t, dir)
	for field, want := range map[string]float64{
		"kv_bytes_per_token": 6, "kv_growth_per_token": 1, "sliding_kv_bytes": 5 * 64, "kv_bytes": 5*64 + 1024, "kv_bytes_unfreed": 6 * 1024,
	} {
		if got[field] != 256*want {
			t.Errorf("%s is %v, want %v", field, got[field], 256*want)
		}
	}
	if out := kerf(t, "", "inspect", dir).out; !strings.Contains(out, "hold 80 KiB of that, which would be 1.3 MiB") {
		t.Error(out)
	}
}

func TestInspectTakesPaddingFromTheFirstKernelFolder(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "config.json", tinyConfig)
	lib, err := engine.OpenLibrary(nil)
	must(t, err)
	for i := range lib.Attention {
		if a := &lib.Attention[i]; a.HeadDim == 64 && a.Keys == "vq4" {
			a.Group, a.Cold.Bytes = 2, 4096
		}
	}
	manifest, err := json.Marshal(lib.Manifest)
	must(t, err)
	writeFile(t, dir, kernel.ManifestFile, string(manifest))
	if got := inspect(t, dir, "--kv", "vq4", "--kernels", dir); got["kv_bytes_per_token"] != 2*4096/16.0 || got["gpu_kernels"] != true {
		t.Errorf("got %v", got)
	}
}

func TestInspectPublishedConfigs(t *testing.T) {
	const shared = "../../../shared/configs"
	table, err := os.ReadFile(filepath.Join(shared, "expected.tsv"))
	if err != nil {
		t.Skip("no shared configs")
	}
	_, rows, _ := strings.Cut(string(table), "\n")
	for line := range strings.Lines(rows) {
		row := strings.Fields(line)
		r := jsonLines[engine.Report](t, kerf(t, "", "inspect", "--json", filepath.Join(shared, row[0])))[0]
		if compressed := inspect(t, filepath.Join(shared, row[0]), "--kv", "vq4"); r.CannotRun != "" || !r.GPUKernels || compressed["gpu_kernels"] != true {
			t.Errorf("%s does not run on a GPU with both caches: %+v, and with vq4 %v", row[0], r, compressed)
		}
		kinds := func(field func(engine.LayerKind) int) string {
			var values []string
			for _, kind := range r.Attention {
				values = append(values, strconv.Itoa(field(kind)))
			}
			return strings.Join(slices.Compact(values), "/")
		}
		got := fmt.Sprintln(row[0], r.Architecture, r.Layers, r.QueryHeads, kinds(func(k engine.LayerKind) int { return k.KVHeads }),
			kinds(func(k engine.LayerKind) int { return k.HeadDim }), r.SlidingLayers, r.SlidingWindow, r.KVLayers, r.KVBytesPerToken)
		if !slices.Equal(strings.Fields(got), row) {
			t.Errorf("got %swant %s", got, line)
		}
	}
}

func TestInspectSaysThatTooManyExpertsNeedTheCPU(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "config.json", `{"architectures": ["Qwen3MoeForCausalLM"], "num_hidden_layers": 1, "num_experts": 600}`)
	if out := kerf(t, "", "inspect", dir).out; !strings.Contains(out, "GPU kernels   none: a token takes 8 of 600 experts") {
		t.Error(out)
	}
}

func TestInspectAPlanForAModelThatCannotRun(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "config.json", strings.Replace(tinyConfig, "{", `{"mlp_bias": true, `, 1))
	plan := writeFile(t, dir, "plan.yaml", tieredPlan)
	if got := inspect(t, dir, "--kv", plan); got["kv_bytes_per_token"] != 3*40+72.0 || got["keys"] != "mixed" || got["values"] != "int4" {
		t.Errorf("got %v", got)
	}
	out := kerf(t, "", "inspect", dir, "--kv", plan).out
	for _, want := range []string{"mlp_bias", "16 tokens at 9.00 bits a value; KV heads: 2 int8", "older tokens at 6.00 bits a value; KV heads: 1 int4, 1 int8/int4"} {
		if !strings.Contains(out, want) {
			t.Errorf("%q is not in\n%s", want, out)
		}
	}
}
