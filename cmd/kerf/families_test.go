package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/engine"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// family returns a copy of a tiny checkpoint that transformers wrote, with a tokenizer.
func family(t *testing.T, name string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(filepath.Join("../../internal/runtime/parity/testdata", name))))
	writeFile(t, dir, "tokenizer.json", tinyTokenizer())
	return dir
}

func TestFactorCorrectsTheModulesThatLayersHave(t *testing.T) {
	dir, out := family(t, "gemma4-shared"), filepath.Join(t.TempDir(), "corrected")
	r := factored(t, dir, out, "--text", randomLetters(t, 1, 400), "--context=64", "--windows=4", "--eval-windows=1", "--ranks=40")
	// Two of the five layers borrow their caches, and no matrix has a rank above 40.
	if r.Trains != 5*7-2*2 || !(r.Ranks[0].KL < r.Alone.KL/100) || !r.Written {
		t.Errorf("the report is %+v, and %+v without trains", r, r.Alone)
	}
}

func TestFactorLeavesExpertsAlone(t *testing.T) {
	dir, out := family(t, "glm4-moe"), filepath.Join(t.TempDir(), "replaced")
	expectFailure(t, kerf(t, "", "factor", dir, "-o", out), "cannot store experts as codes")
	expectFailure(t, kerf(t, "", "factor", dir, "-o", out, "--mode=replace", "--modules=experts"), "experts cannot have trains")
	expectFailure(t, kerf(t, "", "factor", family(t, "qwen3-moe"), "-o", out, "--mode=replace", "--modules=up_proj"), "experts cannot have trains")
	r := factored(t, dir, out, "--text", randomLetters(t, 1, 400), "--context=64", "--windows=4", "--eval-windows=1",
		"--mode=replace", "--cores=2", "--modules=up_proj", "--ranks=40")
	if r.Trains != 3 || !(r.Ranks[0].KL < 0.01) {
		t.Errorf("the report is %+v", r)
	}
}

func TestCalibrateTakesLayersThatDiffer(t *testing.T) {
	dir := family(t, "gemma4-shared")
	plan := calibrated(t, dir, "--text", gibberish(t, 1, 100), "--context=96", "--bits=5", "--any-kernels")
	all := jsonLines[evaluation](t, kerf(t, "", "eval", dir, "--device=cpu", "--text", gibberish(t, 2, 130), "--context=128", "--json", "--kv", plan, "--kv=tq2"))
	if all[0].Bits > 5 || !(0 < all[0].KL && all[0].KL < all[1].KL/4) {
		t.Errorf("got %+v", all)
	}
}

func TestAdaptersOnExpertsAreRefused(t *testing.T) {
	for name, want := range map[string]string{
		"mlp.experts.0.up_proj": "pairs on experts", "mlp.gate": "pairs on experts", "per_layer_projection": "pairs on per-layer inputs",
	} {
		dir := family(t, "glm4-moe")
		file := filepath.Join(dir, "adapter", "adapter_model.safetensors")
		all, err := safetensors.Parse([]byte(readFile(t, file)))
		must(t, err)
		const layer = "base_model.model.model.layers.1."
		all[layer+name+".lora_A.weight"] = all[layer+"self_attn.q_proj.lora_A.weight"]
		must(t, safetensors.Write(file, all))
		expectFailure(t, kerf(t, "", runArgs(dir, "hello", "--raw", "--adapter", filepath.Dir(file))...), want)
	}
}

func TestInspectCountsExperts(t *testing.T) {
	dir := family(t, "qwen3-moe")
	r := jsonLines[engine.Report](t, kerf(t, "", "inspect", dir, "--json"))[0]
	want := engine.ExpertsReport{Layers: 2, Count: 8, Chosen: 3, Intermediate: 32, ActiveParameters: r.Parameters - 2*5*3*32*40}
	if *r.Experts != want || r.WeightBytes != 2*r.Parameters {
		t.Errorf("got %+v and %+v", r, r.Experts)
	}
	if lines := strings.Split(kerf(t, "", "inspect", dir).out, "\n"); !slices.Contains(lines, "hidden size   40") {
		t.Error(lines)
	}
}
