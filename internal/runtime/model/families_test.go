package model

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/safetensors"
)

const (
	fixtures = "../parity/testdata"

	qwenMoe = `"architectures": ["Qwen3MoeForCausalLM"], `
	glm     = `"architectures": ["Glm4MoeForCausalLM"], "num_key_value_heads": 2, `
	miniMax = `"architectures": ["MiniMaxM2ForCausalLM"], "num_key_value_heads": 2, `
	gemma3  = `"architectures": ["Gemma3ForCausalLM"], `
	gemma4  = `"architectures": ["Gemma4ForCausalLM"], "vocab_size_per_layer_input": 50, `
	qwenVL  = `"architectures": ["Qwen3VLMoeForConditionalGeneration"], "text_config": `
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFamiliesRefuseByField(t *testing.T) {
	for fields, want := range map[string]string{
		qwenMoe + `"num_experts": 100000`:    "num_experts is 100000",
		qwenMoe + `"num_experts": 4`:         "num_experts_per_tok is 8; it must be from 1 to 4",
		qwenMoe + `"decoder_sparse_step": 0`: "decoder_sparse_step",
		glm + `"n_group": 3`:                 "n_group is 3",
		glm + `"n_group": 0`:                 "n_group is missing or zero",
		glm + `"n_group": 32`:                "hold only 4 experts",
		glm + `"topk_group": 2`:              "topk_group is 2",
		glm + `"n_shared_experts": -1`:       "n_shared_experts is -1",
		glm + `"routed_scaling_factor": 0`:   "routed_scaling_factor",
		glm + `"partial_rotary_factor": 0.2`: "turns 3 channels",

		miniMax + `"rotary_dim": 256`:                              "turns 256 channels",
		miniMax + `"rotary_dim": 32, "partial_rotary_factor": 0.5`: "rotary_dim is 32, and partial_rotary_factor turns 64",
		miniMax + `"scoring_func": "softmax"`:                      "scoring_func",
		miniMax + `"attn_type_list": [1, 0]`:                       "attn_type_list[1] is 0",
		miniMax + `"shared_intermediate_size": 8`:                  "shared_intermediate_size",

		gemma3 + `"use_bidirectional_attention": true`:       "use_bidirectional_attention is true",
		gemma3 + `"use_bidirectional_attention": []`:         "use_bidirectional_attention is []",
		gemma3 + `"attn_logit_softcapping": 50`:              "attn_logit_softcapping is 50",
		gemma3 + `"hidden_activation": "relu"`:               `hidden_activation is "relu"`,
		gemma3 + `"rope_parameters": {"rope_theta": 5}`:      `rope_parameters is an object with "rope_theta"`,
		gemma4 + `"use_bidirectional_attention": "all"`:      "use_bidirectional_attention is all",
		gemma4 + `"num_kv_shared_layers": 1`:                 "leaves layer 1 with no earlier cache",
		gemma4 + `"enable_moe_block": true`:                  "num_experts is missing",
		gemma4 + `"vocab_size": 60`:                          "vocab_size_per_layer_input is 50",
		gemma4 + `"hidden_size_per_layer_input": -1`:         "hidden_size_per_layer_input is -1",
		gemma4 + `"rope_parameters": {"full_attention": {}}`: "rope_theta",

		qwenVL + `{"rope_scaling": {"mrope_interleaved": false}}`: "in text_config, rope_scaling.mrope_interleaved is false",
		qwenVL + `{"rope_scaling": {"mrope_section": [1]}}`:       "mrope_section must be three",
		qwenVL + `{"rope_scaling": {"mrope_section": null}}`:      "mrope_section must be three",
		qwenVL + `{"norm_topk_prob": false}`:                      "norm_topk_prob is false",

		`"rope_scaling": {"type": "yarn", "attention_factor": 0}`:                                  "attention_factor",
		qwenMoe + `"num_experts": 2048, "num_hidden_layers": 1024`:                                 "131072 experts in all",
		qwenMoe + withKerf(`"weights": "int4"`):                                                    "without experts",
		qwenMoe + withKerf(`"ranks": [2], "trains": {"model.layers.0.mlp.experts.0.up_proj": {}}`): "experts cannot have trains",
	} {
		_, err := read(t, fields, "")
		expectError(t, err, want)
	}
}

func TestMisplacedSettingsAreRefused(t *testing.T) {
	const yarn = `"rope_scaling": {"rope_type": "yarn", "factor": 4}`
	for fields, want := range map[string]string{
		`"rope_scaling": {"factor": 4}`: "rope_scaling.factor is 4, and rope_type is default or missing",

		glm + `"sliding_window": 8`:                                        "sliding_window is 8",
		miniMax + `"sliding_window": 8`:                                    "sliding_window is 8",
		glm + `"layer_types": ["full_attention", "linear_attention"]`:      `layer_types[1] is "linear_attention"`,
		qwenMoe + `"layer_types": ["sliding_attention", "full_attention"]`: `layer_types[0] is "sliding_attention"`,
		qwenVL + `{"sliding_window": 8}`:                                   "in text_config, sliding_window is 8",
		qwenVL + `{}, ` + yarn:                                             "rope_scaling is set outside text_config",

		gemma3 + `"rope_parameters": {"global": {"rope_theta": 5}}`: `an object with "global"`,
		gemma3 + `"partial_rotary_factor": 0.5`:                     "partial_rotary_factor is 0.5",
		gemma3 + `"rotary_dim": 8`:                                  "rotary_dim is set",
		gemma3 + `"rope_interleaved": true`:                         "rope_interleaved is true",
		gemma4 + yarn:                                               "rope_scaling is set",
		gemma4 + `"attn_logit_softcapping": 50`:                     "attn_logit_softcapping is set",
		gemma4 + `"per_layer_config": {"2": {"head_dim": 64}}`:      "per_layer_config has layer 2",
		gemma4 + `"per_layer_config": {"0": {"sliding_window": 8}}`: `per_layer_config.0 is an object with "sliding_window"`,
	} {
		_, err := read(t, fields, "")
		expectError(t, err, want)
	}
	mustRead(t, qwenVL+`{`+yarn+`}, `+yarn, "")
}

func TestRotaryDimAloneTurnsPartOfAHead(t *testing.T) {
	alone, factor := mustRead(t, miniMax+`"rotary_dim": 64`, "").Shape, mustRead(t, miniMax+`"partial_rotary_factor": 0.5`, "").Shape
	if len(alone.Block(1).RopeFrequencies) != 32 || !reflect.DeepEqual(alone, factor) {
		t.Errorf("the frequencies are %v", alone.Block(1).RopeFrequencies)
	}
}

func TestTheEmbeddingScaleHasTheCheckpointsType(t *testing.T) {
	for dtype, want := range map[string]float32{`"dtype": "bfloat16"`: 73.5, `"torch_dtype": "float16"`: 73.3125, `"dtype": "float32"`: 73.32121} {
		if got := mustRead(t, gemma3+`"hidden_size": 5376, `+dtype, "").Shape.EmbeddingScale; got != want {
			t.Errorf("%s: got %v, want %v", dtype, got, want)
		}
	}
}

func TestStopTokensComeFromBothLevels(t *testing.T) {
	for outer, want := range map[string][]int32{`null`: {7}, `[1, 7]`: {1, 7}, `1`: {1, 7}} {
		if got := mustRead(t, qwenVL+`{"eos_token_id": 7}, "eos_token_id": `+outer, "").Stop; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", outer, got, want)
		}
	}
}

// The counts are those of transformers' text decoders and heads, with the buffers that they save.
func TestPublishedParameters(t *testing.T) {
	publishedRows(t)
	for folder, want := range map[string]int64{
		"gemma-3-27b":      27_009_346_304,
		"gemma-4-26b-a4b":  25_233_141_790,
		"gemma-4-e2b":      4_628_569_379,
		"glm-4.5-air":      106_852_251_264,
		"qwen2.5-7b":       7_615_616_512,
		"qwen3-30b-a3b":    30_532_122_624,
		"qwen3-vl-2b":      1_720_574_976,
		"qwen3-vl-30b-a3b": 30_532_122_624,
	} {
		config, err := ReadConfig(filepath.Join(sharedConfigs, folder))
		if must(t, err); config.Shape.Parameters() != want {
			t.Errorf("%s has %d parameters, want %d", folder, config.Shape.Parameters(), want)
		}
	}
	if got := Qwen3Mixture().ActiveParameters(); got != 3_353_032_704 {
		t.Errorf("%d of Qwen3-30B-A3B are active", got)
	}
}

func openCheckpoint(t *testing.T, dir string) *safetensors.Checkpoint {
	t.Helper()
	checkpoint, err := safetensors.Open(dir)
	must(t, err)
	t.Cleanup(func() { _ = checkpoint.Close() })
	return checkpoint
}

// values has each tensor as F32 bytes, by Kerf's name.
func values(t *testing.T, shape *Shape, checkpoint *safetensors.Checkpoint) map[string][]byte {
	t.Helper()
	w, err := Load(shape, checkpoint)
	must(t, err)
	all := map[string][]byte{}
	shape.walk(w, func(t slot, m *Matrix) { all[t.name] = m.Compact().Data })
	return all
}

func TestOtherNamesLoadTheSameWeights(t *testing.T) {
	for folder, renames := range map[string][][2]string{
		"gemma3-multimodal": {{olderMultimodalPrefix, multimodalPrefix}, {olderMultimodalPrefix, plainPrefix}},
		"qwen3-vl-moe":      {{multimodalPrefix, olderMultimodalPrefix}},
		"minimax-m2":        {{".block_sparse_moe.", ".mlp."}},
	} {
		config, err := ReadConfig(filepath.Join(fixtures, folder))
		must(t, err)
		original := openCheckpoint(t, filepath.Join(fixtures, folder))
		for _, rename := range renames {
			renamed := save(t, config.Shape, func(all tensors) {
				clear(all)
				for _, name := range original.Names() {
					other := strings.Replace(name, rename[0], rename[1], 1)
					if name == headTensor {
						other = withPrefix(name, rename[1])
					}
					all[other], _ = original.Tensor(name)
				}
			})
			if slices.Equal(renamed.Names(), original.Names()) || !maps.EqualFunc(values(t, config.Shape, renamed), values(t, config.Shape, original), bytes.Equal) {
				t.Errorf("%s has no %q, or loads otherwise with %q", folder, rename[0], rename[1])
			}
		}
	}
}

// Saving gives each expert its own tensors, so this also compares those with stacks of both kinds.
func TestEveryFamilyLoadsWhatItSaves(t *testing.T) {
	folders, err := os.ReadDir(fixtures)
	must(t, err)
	seen := map[string]bool{}
	for _, folder := range folders {
		source, dir := filepath.Join(fixtures, folder.Name()), t.TempDir()
		config, err := ReadConfig(source)
		must(t, err)
		shape, original := config.Shape, openCheckpoint(t, source)
		seen[shape.Architecture] = true
		w, err := Load(shape, original)
		must(t, err)
		if w.Layers[0].Query.DType != BF16 {
			continue
		}
		must(t, Save(dir, source, shape, w))
		if !maps.EqualFunc(values(t, shape, openCheckpoint(t, dir)), values(t, shape, original), bytes.Equal) {
			t.Errorf("%s loads other weights", folder.Name())
		}
	}
	for name := range architectures {
		if !seen[name] {
			t.Errorf("%s has no fixture; add one to scripts/architectures.py", name)
		}
	}
}

func TestStackedExpertsAreNotCopied(t *testing.T) {
	dir := filepath.Join(fixtures, "gemma4-moe")
	config, err := ReadConfig(dir)
	must(t, err)
	checkpoint := openCheckpoint(t, dir)
	w, err := Load(config.Shape, checkpoint)
	must(t, err)
	stacked, _ := checkpoint.Tensor("model.layers.1.experts.gate_up_proj")
	if up := w.Layers[1].Experts.Up[3]; &up.Data[0] != &stacked.Data[7*len(up.Data)] {
		t.Error("the matrix is not in its stack")
	}
}

func TestRandomExpertsHaveTheirOwnWindows(t *testing.T) {
	shape := mustRead(t, qwenMoe+`"num_experts": 1024, "moe_intermediate_size": 8`, "").Shape
	starts := map[*byte]bool{}
	for _, layer := range Random(shape, 1).Layers {
		for _, m := range slices.Concat(layer.Experts.Gate, layer.Experts.Up, layer.Experts.Down) {
			starts[&m.Data[0]] = true
		}
	}
	if len(starts) != 2*3*1024 || RandomBytes(Qwen3Mixture()) > 640<<20 {
		t.Errorf("%d windows differ, and the 30B shape takes %d bytes", len(starts), RandomBytes(Qwen3Mixture()))
	}
}
