package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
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
	writeFile(t, dir, "config.json", strings.Replace(tinyConfig, `"head_dim": 64`, `"head_dim": 40`, 1))
	for kv, want := range map[string]float64{"f16": 2 * 160, "vq4": 2 * 44, "f16/tq2": 2 * 92} {
		got := inspect(t, dir, "--kv", kv)
		if got["architecture"] != "LlamaForCausalLM" || got["layers"] != 2.0 || got["kv_bytes_per_token"] != want || got["gpu_kernels"] != false {
			t.Errorf("--kv %s gave %v", kv, got)
		}
	}
	if out := kerf(t, "", "inspect", dir).out; !strings.Contains(out, "320 a token, 50 KiB for the whole context") {
		t.Error(out)
	}
}

func TestInspectTakesPaddingFromTheFirstKernelFolder(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "config.json", tinyConfig)
	lib, err := engine.OpenLibrary(nil)
	must(t, err)
	for i := range lib.Attention {
		if a := &lib.Attention[i]; a.Cold != nil {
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
	for line := range strings.Lines(string(table)) {
		if row := strings.Fields(line); row[1] == "LlamaForCausalLM" {
			got := inspect(t, filepath.Join(shared, row[0]))
			if fmt.Sprint(got["layers"]) != row[2] || fmt.Sprint(got["kv_bytes_per_token"]) != row[9] {
				t.Errorf("%s gave %v", row[0], got)
			}
		}
	}
}
