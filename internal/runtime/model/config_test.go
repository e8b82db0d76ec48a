package model

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/batch"

	"github.com/google/go-cmp/cmp"
)

const (
	sharedConfigs = "../../../../shared/configs"
	tinyConfig    = `{"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 2, "hidden_size": 64,
		"intermediate_size": 96, "num_attention_heads": 4, "vocab_size": 50, "max_position_embeddings": 4096}`
)

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, fields, generation string) (*Config, error) {
	t.Helper()
	return ReadConfig(tinyFolder(t, fields, generation))
}

// tinyFolder holds the tiny config with some fields replaced.
func tinyFolder(t *testing.T, fields, generation string) string {
	t.Helper()
	all := map[string]json.RawMessage{}
	for _, text := range []string{tinyConfig, "{" + fields + "}"} {
		if err := json.Unmarshal([]byte(text), &all); err != nil {
			t.Fatal(err)
		}
	}
	data, _ := json.Marshal(all)
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, ConfigFile), string(data))
	if generation != "" {
		writeFile(t, filepath.Join(dir, GenerationFile), generation)
	}
	return dir
}

func mustRead(t *testing.T, fields, generation string) *Config {
	t.Helper()
	config, err := read(t, fields, generation)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestDefaults(t *testing.T) {
	got := mustRead(t, `"num_key_value_heads": null, "head_dim": null, "rope_scaling": null, "quantization_config": null`, "").Shape
	got.RopeFrequencies = nil
	want := &Shape{
		Architecture: "LlamaForCausalLM", Layers: 2, Hidden: 64, Intermediate: 96, Heads: 4, KVHeads: 4,
		HeadDim: 16, Vocab: 50, Context: 4096, NormEps: 1e-6, ScoreScale: 0.25,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	mistral := mustRead(t, `"architectures": ["MistralForCausalLM"], "num_attention_heads": 16, "head_dim": 32, "sliding_window": null`, "").Shape
	if mistral.Architecture != "MistralForCausalLM" || mistral.KVHeads != 8 || mistral.HeadDim != 32 {
		t.Errorf("Mistral's shape is %+v", mistral)
	}
}

// The frequencies are those of transformers 5.17, to the bit.
func TestRope(t *testing.T) {
	plain := []float32{1, 0.31622776, 0.1, 0.03162278, 0.01, 0.0031622779, 0.001, 0.0003162278}
	linear := []float32{0.33333334, 0.08620005, 0.022291346, 0.0057645445, 0.001490712, 0.0003854983, 9.9689925e-05, 2.5779826e-05}
	llama3 := []float32{1, 0.25860015, 0.066874035, 0.0042257598, 0.000559017, 0.00014456187, 3.738372e-05, 9.667435e-06}
	const bands = `"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 512`
	for fields, want := range map[string][]float32{
		``: plain,
		`"rope_theta": 5, "rope_parameters": {"rope_theta": 10000}`:                    plain,
		`"rope_theta": 50000, "rope_scaling": {"type": "linear", "factor": 3}`:         linear,
		`"rope_parameters": {"rope_theta": 50000, "rope_type": "linear", "factor": 3}`: linear,
		`"rope_theta": 50000, "rope_scaling": {` + bands + `}`:                         llama3,
		`"rope_parameters": {"rope_theta": 50000, ` + bands + `}`:                      llama3,
	} {
		if got := mustRead(t, fields, "").Shape.RopeFrequencies; !slices.Equal(got, want) {
			t.Errorf("%s:\n got %v\nwant %v", fields, got, want)
		}
	}
}

func TestGeneration(t *testing.T) {
	for _, c := range []struct {
		fields, generation string
		stop               []int32
		temperature        float32
	}{
		{`"eos_token_id": null`, ``, nil, 0},
		{`"eos_token_id": 0`, `{"eos_token_id": null, "temperature": 0.6}`, []int32{0}, 0},
		{`"eos_token_id": [1, 2]`, `{"do_sample": true}`, []int32{1, 2}, 1},
		{`"eos_token_id": 1`, "\ufeff{\r\n\"eos_token_id\": [3, 4], \"do_sample\": true, \"temperature\": 0.6}", []int32{3, 4}, 0.6},
	} {
		if got := mustRead(t, c.fields, c.generation); !slices.Equal(got.Stop, c.stop) || got.Sampling.Temperature != c.temperature {
			t.Errorf("%+v gave %v and %v", c, got.Stop, got.Sampling.Temperature)
		}
	}
	for generation, want := range map[string]string{
		"{\n\"eos_token_id\": 1,\n}":             "generation_config.json: line 3 is not valid JSON",
		`[]`:                                     "must hold a JSON object",
		`{"eos_token_id": "</s>"}`:               "eos_token_id must be",
		`{"eos_token_id": [1, null]}`:            "eos_token_id must be",
		`{"do_sample": true, "temperature": -1}`: "temperature is -1",
		`{"do_sample": true, "top_p": 95}`:       "top-p is 95",
	} {
		_, err := read(t, "", generation)
		expectError(t, err, want)
	}
}

func TestSamplingDefaults(t *testing.T) {
	for generation, want := range map[string]batch.Sampling{
		`{"do_sample": true, "top_p": 0.9, "top_k": 20, "min_p": 0.1}`: {Temperature: 1, TopP: 0.9, TopK: 20, MinP: 0.1},
		`{"do_sample": true, "top_k": -1, "min_p": null}`:              {Temperature: 1},
		`{"top_p": 0.9, "repetition_penalty": 1.1}`:                    {Repetition: 1.1},
	} {
		if got := mustRead(t, "", generation).Sampling; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", generation, got, want)
		}
	}
}

func TestMistralWindows(t *testing.T) {
	for fields, want := range map[string][]int{
		`"max_position_embeddings": 32768`: {4096, 4096},
		`"sliding_window": null`:           nil,
		`"sliding_window": 8, "layer_types": ["full_attention", "sliding_attention"]`: {0, 8},
	} {
		got := mustRead(t, `"architectures": ["MistralForCausalLM"], "num_key_value_heads": 2, `+fields, "").Shape.Windows
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", fields, diff)
		}
	}
}

func TestRefusalsNameTheField(t *testing.T) {
	for fields, want := range map[string]string{
		`"architectures": ["GPT2LMHeadModel"]`: `"GPT2LMHeadModel" is not supported; Kerf supports Gemma2ForCausalLM, Gemma3ForCausalLM, `,
		`"architectures": null`:                `"architectures" is missing`,

		`"mlp_bias": true`:                                       "mlp_bias is true",
		`"hidden_act": "gelu"`:                                   `hidden_act is "gelu"`,
		`"quantization_config": {"bits": 4}`:                     "quantization_config",
		`"sliding_window": 128`:                                  "sliding_window is 128",
		`"layer_types": ["full_attention", "sliding_attention"]`: "layer_types[1]",
		`"partial_rotary_factor": 0.5`:                           "partial_rotary_factor is 0.5",
		`"rope_parameters": {"partial_rotary_factor": 0.5}`:      "partial_rotary_factor is 0.5",
		`"rotary_dim": 8`:                                        "rotary_dim is 8",
		`"rope_interleaved": true`:                               "rope_interleaved",
		`"rope_scaling": {"type": "dynamic", "factor": 4}`:       `rope_scaling.rope_type is "dynamic"`,
		`"rope_parameters": {"mrope_section": [2, 3, 3]}`:        "rope_parameters.mrope_section",
		`"rope_parameters": {"full_attention": {}}`:              "rope_parameters.full_attention",
		`"rope_scaling": {"type": "linear"}`:                     "rope_scaling.factor",
		`"rope_scaling": {"type": "linear", "factor": "2"}`:      "rope_scaling.factor must be a number",
		`"rope_scaling": {"type": "llama3", "factor": 8}`:        "low_freq_factor",
		`"rope_theta": 0`:                                        "rope_theta",
		`"rms_norm_eps": -1`:                                     "rms_norm_eps",
		`"hidden_size": "64"`:                                    "hidden_size must be a whole number",
		`"num_hidden_layers": 1000000000000`:                     "num_hidden_layers is 1000000000000",
		`"num_attention_heads": 0`:                               "num_attention_heads is missing or zero",
		`"vocab_size": -5`:                                       "vocab_size is -5",
		`"num_key_value_heads": 3`:                               "num_key_value_heads",
		`"head_dim": 7`:                                          "head_dim is 7",
	} {
		_, err := read(t, fields, "")
		expectError(t, err, want)
	}
}

func TestRegisteringTwicePanics(t *testing.T) {
	before := maps.Clone(architectures)
	defer func() {
		architectures = before
		if got := fmt.Sprint(recover()); !strings.Contains(got, "registered twice") {
			t.Errorf("recovered %s", got)
		}
	}()
	register(architecture{name: llamaName})
}

// publishedRows returns the rows of expected.tsv, less its header.
func publishedRows(t *testing.T) [][]string {
	t.Helper()
	table, err := os.ReadFile(filepath.Join(sharedConfigs, "expected.tsv"))
	if err != nil {
		t.Skip("no shared configs")
	}
	reader := csv.NewReader(strings.NewReader(string(table)))
	reader.Comma = '\t'
	rows, err := reader.ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	return rows[1:]
}

func TestPublishedConfigs(t *testing.T) {
	for _, row := range publishedRows(t) {
		config, err := ReadConfig(filepath.Join(sharedConfigs, row[0]))
		if err != nil {
			t.Fatal(err)
		}
		s := config.Shape
		if got := fmt.Sprintln(s.Architecture, s.Layers, len(s.Attention())); !slices.Equal(strings.Fields(got), []string{row[1], row[2], row[8]}) {
			t.Errorf("%s is %s", row[0], got)
		}
		builtIn := map[string]func() *Shape{"llama-3.1-8b": Llama8B, "qwen3-0.6b": Qwen3Small, "qwen3-30b-a3b": Qwen3Mixture}[row[0]]
		if builtIn != nil && !reflect.DeepEqual(s, builtIn()) {
			t.Error(cmp.Diff(s, builtIn()))
		}
	}
}

func TestLlama8BHasThePublishedSize(t *testing.T) {
	if got := Llama8B().Parameters(); got != 8_030_261_248 {
		t.Errorf("%d parameters", got)
	}
}
