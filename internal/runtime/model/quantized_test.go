package model

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/safetensors"
	"github.com/kerf/kerf/internal/vec"
	"github.com/kerf/kerf/runtime/kernel"
)

const (
	w8a8Config = `{"quant_method": "compressed-tensors", "format": "int-quantized", "kv_cache_scheme": null, "sparsity_config": {}, "ignore": ["lm_head"],
		"config_groups": {"a": {"targets": ["Linear"], "output_activations": null,
		"weights": {"num_bits": 8, "type": "int", "symmetric": true, "strategy": "channel", "group_size": null},
		"input_activations": {"type":"int", "strategy": "token", "dynamic": true}}}}`
	blockConfig = `{"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128], "modules_to_not_convert": ["gate"]}`
)

// quantised reads a Qwen3 with experts in its second layer, after pairs of replacements in its quantization_config.
func quantised(object string, changes ...string) (*Config, error) {
	return parseConfig(fmt.Appendf(nil, `{"architectures": ["Qwen3MoeForCausalLM"], "num_hidden_layers": 2, "hidden_size": 192, "vocab_size": 32,
		"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "intermediate_size": 64, "moe_intermediate_size": 32,
		"num_experts": 2, "num_experts_per_tok": 1, "mlp_only_layers": [0], "quantization_config": %s}`, strings.NewReplacer(changes...).Replace(object)))
}

func TestQuantizationsAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ object, from, to, want string }{
		{`[]`, "", "", "must be an object"},
		{`{"quant_method": "gptq", "bits": 4}`, "", "", `quant_method is "gptq"`},
		{`{"quant_method": "bitsandbytes"}`, "", "", `quant_method is "bitsandbytes"`},
		{`{"quant_method": "compressed-tensors"}`, "", "", "config_groups is missing"},
		{`{"quant_method": "fp8"}`, "", "", "weight_block_size is missing"},
		{`{"load_in_8bit": true}`, "", "", `quant_method is "bitsandbytes"`},
		{`{"bits": 4}`, "", "", "quant_method is missing"},
		{blockConfig, "128]", "64]", "weight_block_size is [128 64]"},
		{blockConfig, "dynamic", "static", `activation_scheme is "static"`},
		{blockConfig, "e4m3", "e5m2", `fmt is "e5m2"`},
		{blockConfig, `"gate"`, `"gate_proj"`, "only one of model.layers.0.mlp.gate_proj and model.layers.0.mlp.up_proj"},
		{w8a8Config, `"num_bits": 8`, `"num_bits": 4`, "config_groups.a.weights.num_bits is 4"},
		{w8a8Config, `"num_bits": 8`, `"num_bits": "8"`, "num_bits must be a whole number"},
		{w8a8Config, `"symmetric": true`, `"symmetric": false`, "weights.symmetric is false"},
		{w8a8Config, `"group_size": null`, `"group_size": 128`, "weights.group_size is 128"},
		{w8a8Config, "channel", "block", `weights.strategy is "block"`},
		{w8a8Config, `"type":"int"`, `"type":"float"`, `input_activations.type is "float"`},
		{w8a8Config, "token", "tensor", "input_activations.strategy"},
		{w8a8Config, `"dynamic": true`, `"dynamic": false`, `"token" and static`},
		{w8a8Config, `"dynamic": true`, `"dynamic": {}`, "input_activations.strategy"},
		{w8a8Config, "input_activations", "other", "input_activations is null"},
		{w8a8Config, `"output_activations": null`, `"output_activations": {}`, "output_activations is set"},
		{w8a8Config, `"kv_cache_scheme": null`, `"kv_cache_scheme": {"num_bits": 8}`, "kv_cache_scheme is set"},
		{w8a8Config, `"sparsity_config": {}`, `"sparsity_config": {"format": "sparse-24-bitmask"}`, "sparse-24-bitmask"},
		{w8a8Config, `"sparsity_config": {}`, `"transform_config": {"config_groups": {}}`, "transform_config is set"},
		{w8a8Config, "int-quantized", "pack-quantized", `format is "pack-quantized"`},
		{w8a8Config, `"a": {`, `"b": {"weights": {}, "input_activations": {}}, "a": {`, "config_groups.b is another scheme than a"},
		{w8a8Config, "lm_head", "re:(", "not a regular expression"},
		{w8a8Config, "lm_head", "re:.*k_proj", "only one of model.layers.0.self_attn.q_proj and model.layers.0.self_attn.k_proj"},
		{w8a8Config, "lm_head", "model.layers.1.mlp.experts.1.down_proj", "experts.1.down_proj"},
	} {
		_, err := quantised(c.object, c.from, c.to)
		if err == nil || !strings.HasPrefix(err.Error(), quantizationField) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s for %s: got %v, want %q", c.to, c.from, err, c.want)
		}
	}
}

func TestTheQuantizationMayStandInTheTextConfig(t *testing.T) {
	for _, c := range []struct {
		outer, inner string
		want         kernel.Scheme
	}{{"null", blockConfig, kernel.BlockFP8}, {w8a8Config, blockConfig, kernel.W8A8Int8}, {w8a8Config, "null", kernel.W8A8Int8}} {
		config, err := parseConfig(fmt.Appendf(nil, `{"architectures": ["Qwen3VLForConditionalGeneration"], "quantization_config": %s,
			"text_config": {"num_hidden_layers": 1, "quantization_config": %s}}`, c.outer, c.inner))
		if err != nil {
			t.Fatal(err)
		}
		if q := config.Shape.Quantization; q == nil || q.Scheme != c.want {
			t.Errorf("got %+v, want %s", q, c.want)
		}
	}
}

func TestEightBitTablesAreRefusedByName(t *testing.T) {
	const folder = "../parity/testdata/qwen3-moe-fp8-static"
	config, err := ReadConfig(folder)
	if err != nil {
		t.Fatal(err)
	}
	codes := safetensors.Tensor{DType: safetensors.E4M3, Shape: []int{1}, Data: []byte{1}}
	for _, name := range []string{"lm_head.weight", "model.embed_tokens.weight", "model.layers.0.mlp.gate.weight"} {
		_, err := Load(config.Shape, changedCheckpoint(t, folder, name, codes))
		if want := "tensor " + name + " is in 8 bits, which is not supported"; err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestListsChooseTheModules(t *testing.T) {
	const output, down = "model.layers.1.self_attn.o_proj.weight", "model.layers.0.mlp.down_proj.weight"
	for _, c := range []struct {
		object, from, to string
		want             []string
	}{
		{w8a8Config, "lm_head", "re:o_proj", nil},
		{w8a8Config, "lm_head", "model.layers.0.mlp.down_proj", []string{down}},
		{w8a8Config, "lm_head", `re:model.layers.(?!0).*o_proj$`, []string{output}},
		{w8a8Config, "Linear", `re:(?!.*0.mlp.down)`, []string{down}},
		{blockConfig, "", "", nil},
		{blockConfig, "gate", "mlp.down_proj", []string{down}},
		{blockConfig, "gate", "model.layers.[1].*.o_proj", []string{output}},
	} {
		config, err := quantised(c.object, c.from, c.to)
		if err != nil {
			t.Fatal(err)
		}
		if got := slices.Sorted(maps.Keys(config.Shape.Quantization.Floats)); !slices.Equal(got, c.want) {
			t.Errorf("%s leaves %v as they are, want %v", c.to, got, c.want)
		}
	}
}

func TestCodedCountsWhatRandomDraws(t *testing.T) {
	for scheme, object := range map[kernel.Scheme]string{kernel.W8A8Int8: w8a8Config, kernel.BlockFP8: blockConfig} {
		config, err := quantised(object, "lm_head", "re:.*o_proj")
		if err != nil {
			t.Fatal(err)
		}
		var weights, scaleBytes int64
		config.Shape.walk(Random(config.Shape, 1), func(_ slot, m *Matrix) {
			if m.DType == TypeOf(scheme) {
				weights, scaleBytes = weights+int64(len(m.Data)), scaleBytes+4*int64(len(m.Scales.Values))
			}
		})
		if gotWeights, gotBytes := config.Shape.Coded(); gotWeights != weights || gotBytes != scaleBytes || weights == 0 {
			t.Errorf("%s counts %d weights and %d bytes of scales, and draws %d and %d", scheme, gotWeights, gotBytes, weights, scaleBytes)
		}
	}
}

func TestDamagedScalesAreNamed(t *testing.T) {
	const folder, module = "../parity/testdata/qwen2-int8-static", "model.layers.0.self_attn.o_proj."
	config, err := ReadConfig(folder)
	if err != nil {
		t.Fatal(err)
	}
	number := func(x ...float32) safetensors.Tensor {
		return safetensors.Tensor{DType: safetensors.F32, Shape: []int{len(x)}, Data: vec.Bytes(x)}
	}
	for _, c := range []struct {
		name   string
		tensor safetensors.Tensor
		want   string
	}{
		{"weight_zero_point", number(0), ""},
		{"weight_zero_point", number(1), "weight_zero_point"},
		{"weight_scale", number(-1), "has the scale -1"},
		{"weight_scale", number(1, 1), "has shape [2]"},
		{"input_scale", number(0), "has the scale 0"},
		{"input_scale", safetensors.Tensor{}, "input_scale is missing"},
		{"weight", number(1), "is F32"},
	} {
		_, err := Load(config.Shape, changedCheckpoint(t, folder, module+c.name, c.tensor))
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.want)
		}
	}
}

// changedCheckpoint replaces a tensor, or drops it for one without data.
func changedCheckpoint(t *testing.T, folder, name string, tensor safetensors.Tensor) *safetensors.Checkpoint {
	t.Helper()
	open := func(folder string) *safetensors.Checkpoint {
		checkpoint, err := safetensors.Open(folder)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = checkpoint.Close() })
		return checkpoint
	}
	original, tensors, dir := open(folder), map[string]safetensors.Tensor{}, t.TempDir()
	for _, name := range original.Names() {
		tensors[name], _ = original.Tensor(name)
	}
	if tensors[name] = tensor; tensor.Data == nil {
		delete(tensors, name)
	}
	if err := safetensors.Write(filepath.Join(dir, safetensors.SingleFile), tensors); err != nil {
		t.Fatal(err)
	}
	return open(dir)
}
