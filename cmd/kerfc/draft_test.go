package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/spec"
)

// entries runs kerfc and returns a line for each entry of the spec that it prints.
func entries(t *testing.T, line string) []string {
	t.Helper()
	s, err := spec.Parse(line, []byte(succeed(t, line)))
	must(t, err)
	var list []string
	for _, a := range s.Attention {
		list = append(list, fmt.Sprintf("d%d g%d %s/%s p%d w%d c%g s%.4g",
			a.HeadDim, a.Group, a.Keys.Name, a.Values.Name, a.PageTokens, a.Window, a.SoftCap, a.ScoreScale))
	}
	return list
}

func TestSpecFollowsTheCacheFlags(t *testing.T) {
	enter(t, map[string]string{
		"model/config.json": llamaConfig,
		"gemma/config.json": `{"architectures": ["Gemma2ForCausalLM"], "query_pre_attn_scalar": 64}`,
		"own.yaml":          "version: 1\nformats: {mine: {transform: hadamard, seed: 9, code: affine, bits: 3}}\n",
		"plan.yaml": `version: 1
calibration: absent.safetensors
page_tokens: 32
tiers:
  - {name: warm, tokens: 64, keys: int8, values: int8}
  - {name: cold, keys: vq4, values: vq4}
overrides:
  - {layers: [1], heads: [0], tier: cold, keys: split3}
`,
	})
	for line, want := range map[string][]string{
		"spec model":                                  {"d96 g3 f16/f16 p16 w0 c0 s0"},
		"spec model --kv int4 --page-tokens 048":      {"d96 g3 int4/int4 p48 w0 c0 s0"},
		"spec model --kv page16/vq4":                  {"d96 g3 page16/vq4 p64 w0 c0 s0"},
		"spec model --kv mine/f16 --formats own.yaml": {"d96 g3 mine/f16 p16 w0 c0 s0"},
		"spec model --kv plan.yaml": {
			"d96 g3 int8/int8 p32 w0 c0 s0", "d96 g3 vq4/vq4 p32 w0 c0 s0", "d96 g3 split3/vq4 p32 w0 c0 s0",
		},
		"spec gemma": {"d256 g2 f16/f16 p16 w4096 c50 s0.125", "d256 g2 f16/f16 p16 w0 c50 s0.125"},
	} {
		if diff := cmp.Diff(want, entries(t, line)); diff != "" {
			t.Errorf("%s: %s", line, diff)
		}
	}
}

func TestSpecOfEveryPublishedConfig(t *testing.T) {
	paths, _ := filepath.Glob("../../../shared/configs/*/config.json")
	if len(paths) == 0 {
		t.Skip("no shared configs")
	}
	special := map[string]string{
		"glm-4.5-air":     "d128 g12 vq4/vq4 p16 w0 c0 s0",
		"gemma-3-27b":     "d128 g2 vq4/vq4 p16 w1024 c0 s0.07715, d128 g2 vq4/vq4 p16 w0 c0 s0.07715",
		"gemma-4-26b-a4b": "d256 g2 vq4/vq4 p16 w1024 c0 s1, d512 g8 vq4/vq4 p16 w0 c0 s1",
		"gemma-4-e2b":     "d256 g8 vq4/vq4 p16 w512 c0 s1, d512 g8 vq4/vq4 p16 w0 c0 s1",
	}
	for _, path := range paths {
		dir := filepath.Dir(path)
		got := entries(t, "spec "+dir+" --kv vq4")
		if want, ok := special[filepath.Base(dir)]; ok && strings.Join(got, ", ") != want || !ok && len(got) != 1 {
			t.Errorf("%s: got %q, want one entry or %q", dir, got, want)
		}
	}
}

func TestSpecListsEachTrainThatNeedsAKernel(t *testing.T) {
	factored := strings.TrimSuffix(llamaConfig, "}") + `, "kerf": {"version": 1, "ranks": [2, 8], "trains": {
		"model.layers.0.mlp.up_proj": {"in": [8, 8, 9], "out": [4, 4, 4], "replaces": true},
		"model.layers.1.mlp.up_proj": {"in": [8, 8, 9], "out": [4, 4, 4], "replaces": false},
		"model.layers.1.mlp.down_proj": {"in": [64, 1], "out": [1, 576], "replaces": false}}}}`
	enter(t, map[string]string{"model/config.json": factored, "wrong/config.json": strings.Replace(factored, "9]", "7]", 1)})
	const want = "tensor_train:\n  - {in: [8, 8, 9], out: [4, 4, 4], ranks: [2, 8]}\n"
	if got := succeed(t, "spec model"); !strings.HasSuffix(got, want) {
		t.Errorf("got\n%swant it to end with\n%s", got, want)
	}
	if _, message, status := kerfc(t, "spec wrong"); status == 0 || !strings.Contains(message, "multiply to the 576 inputs") {
		t.Errorf("a config with wrong modes gave status %d and %q", status, message)
	}
}
