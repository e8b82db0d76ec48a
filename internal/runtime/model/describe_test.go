package model

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// distinct joins the values that a field takes, in order of appearance.
func distinct(d *Description, field func(Attention) int) string {
	var values []string
	for _, layer := range d.KV {
		if v := strconv.Itoa(field(layer)); !slices.Contains(values, v) {
			values = append(values, v)
		}
	}
	return strings.Join(values, "/")
}

func TestPublishedDescriptions(t *testing.T) {
	scales := map[string]float32{"gemma-3-27b": inverseRoot(168), "gemma-4-26b-a4b": 1, "gemma-4-e2b": 1}
	for _, row := range publishedRows(t) {
		d, err := Describe(filepath.Join(sharedConfigs, row[0]))
		if err != nil {
			t.Fatal(err)
		}
		window, bytes := 0, 0
		for _, layer := range d.KV {
			window, bytes = max(window, layer.Window), bytes+2*2*layer.KVHeads*layer.HeadDim
			scale, custom := scales[row[0]]
			if !custom {
				scale = inverseRoot(layer.HeadDim)
			}
			if layer.ScoreScale != scale || layer.SoftCap != 0 {
				t.Fatalf("%s has scale %g and soft cap %g", row[0], layer.ScoreScale, layer.SoftCap)
			}
		}
		got := fmt.Sprintln(row[0], d.Architecture, d.Layers, distinct(d, func(a Attention) int { return a.Heads }),
			distinct(d, func(a Attention) int { return a.KVHeads }), distinct(d, func(a Attention) int { return a.HeadDim }),
			d.SlidingLayers, window, len(d.KV), bytes)
		if diff := cmp.Diff(row, strings.Fields(got)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestFamilies(t *testing.T) {
	const (
		qwen   = `"num_key_value_heads": 2, "sliding_window": 8, "max_window_layers": 1`
		gemma4 = `"architectures": ["Gemma4ForCausalLM"], "num_global_key_value_heads": 1`
	)
	// Each layer is KV heads, head dim, window, score scale and soft cap.
	for fields, want := range map[string]string{
		`"architectures": ["Qwen2ForCausalLM"], ` + qwen:                                "2 16 0 0.25 0; 2 16 0 0.25 0",
		`"architectures": ["Qwen2ForCausalLM"], "use_sliding_window": true, ` + qwen:    "2 16 0 0.25 0; 2 16 8 0.25 0",
		`"architectures": ["Qwen3MoeForCausalLM"], "use_sliding_window": true, ` + qwen: "2 16 8 0.25 0; 2 16 8 0.25 0",
		`"architectures": ["Qwen3ForCausalLM"], "num_key_value_heads": null`:            "4 128 0 0.0884 0; 4 128 0 0.0884 0",
		`"architectures": ["Gemma2ForCausalLM"]`:                                        "4 256 4096 0.0625 50; 4 256 0 0.0625 50",
		`"architectures": ["Gemma3ForCausalLM"], "sliding_window_pattern": 1`:           "4 256 0 0.0625 0; 4 256 0 0.0625 0",

		gemma4:                                "4 256 512 1 0; 4 512 0 1 0",
		gemma4 + `, "attention_k_eq_v": true`: "4 256 512 1 0; 1 512 0 1 0",
		gemma4 + `, "per_layer_config": {"01": {"head_dim": 64, "num_key_value_heads": 2}}`: "4 256 512 1 0; 2 64 0 1 0",
		gemma4 + `, "num_kv_shared_layers": 1`:                                              "4 256 512 1 0",
	} {
		d, err := Describe(tinyFolder(t, fields, ""))
		if err != nil {
			t.Fatal(err)
		}
		var layers []string
		for _, a := range d.KV {
			layers = append(layers, fmt.Sprintf("%d %d %d %.3g %g", a.KVHeads, a.HeadDim, a.Window, a.ScoreScale, a.SoftCap))
		}
		if got := strings.Join(layers, "; "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", fields, got, want)
		}
	}
}

func TestDescribeAgreesWithReadConfig(t *testing.T) {
	d, err := Describe(tinyFolder(t, "", ""))
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(mustRead(t, "", "").Shape.Attention(), d.KV); diff != "" {
		t.Error(diff)
	}
	if _, err := Describe(tinyFolder(t, `"mlp_bias": true, "rope_scaling": {"type": "dynamic"}`, "")); err != nil {
		t.Errorf("a model that cannot run is not described: %v", err)
	}
}

func TestDescribeRefusalsNameTheField(t *testing.T) {
	const gemma3, gemma4 = `"architectures": ["Gemma3ForConditionalGeneration"]`, `"architectures": ["Gemma4ForCausalLM"]`
	for fields, want := range map[string]string{
		`"architectures": ["GPT2LMHeadModel"]`: "Kerf supports Gemma2ForCausalLM, ",

		gemma3: "text_config must be an object",
		gemma3 + `, "text_config": {"head_dim": "128"}`:             "in text_config, head_dim must be a whole number",
		gemma3 + `, "text_config": {"sliding_window": null}`:        "sliding_window is missing",
		gemma3 + `, "text_config": {"sliding_window_pattern": 0}`:   "sliding_window_pattern",
		gemma3 + `, "text_config": {"query_pre_attn_scalar": 0}`:    "query_pre_attn_scalar",
		gemma3 + `, "text_config": {"attn_logit_softcapping": -1}`:  "attn_logit_softcapping",
		gemma4 + `, "layer_types": ["full_attention"]`:              "layer_types has 1 entries",
		gemma4 + `, "layer_types": ["chunked", "full_attention"]`:   `layer_types[0] is "chunked"`,
		gemma4 + `, "num_kv_shared_layers": 2`:                      "num_kv_shared_layers is 2",
		gemma4 + `, "global_head_dim": 0`:                           "global_head_dim",
		gemma4 + `, "per_layer_config": {"1": {"head_dim": 65535}}`: "per_layer_config.1.head_dim is 65535",
	} {
		_, err := Describe(tinyFolder(t, fields, ""))
		expectError(t, err, want)
	}
	_, err := Describe(t.TempDir())
	expectError(t, err, "is not a model folder: it has no config.json")
}
