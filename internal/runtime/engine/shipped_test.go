package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/model"
)

func checkKernelsOf(t *testing.T, config, kv string) error {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, model.ConfigFile), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	m, err := Open(t.Context(), Options{Model: dir, KV: kv})
	if err != nil {
		t.Fatal(err)
	}
	return m.CheckKernels()
}

func TestKernelsShipForThePublishedModels(t *testing.T) {
	for _, m := range []struct {
		name, family        string
		heads, kvHeads, dim int
		more                string
	}{
		{"SmolLM2-135M", "Llama", 9, 3, 64, ""},
		{"Llama-3.2-1B", "Llama", 32, 8, 64, ""},
		{"Llama-3.1-8B", "Llama", 32, 8, 128, ""},
		{"Llama-3.1-70B", "Llama", 64, 8, 128, ""},
		{"Qwen2.5-0.5B", "Qwen2", 14, 2, 64, ""},
		{"Qwen2.5-7B", "Qwen2", 28, 4, 128, ""},
		{"Qwen3-0.6B, Qwen3-VL-2B", "Qwen3", 16, 8, 128, ""},
		{"Qwen3-8B", "Qwen3", 32, 8, 128, ""},
		{"Qwen3-30B-A3B, Qwen3-VL-30B-A3B", "Qwen3Moe", 32, 4, 128, ""},
		{"GLM-4.5-Air", "Glm4Moe", 96, 8, 128, ""},
		{"MiniMax-M2", "MiniMaxM2", 48, 8, 128, ""},
		{"Gemma 3 27B", "Gemma3", 32, 16, 128, ""},
		{"Gemma 4 26B-A4B", "Gemma4", 16, 8, 256, `, "attention_k_eq_v": true, "num_global_key_value_heads": 2`},
		{"Gemma 4 E2B", "Gemma4", 8, 1, 256, ""},
	} {
		config := fmt.Sprintf(`{"architectures": ["%sForCausalLM"], "num_hidden_layers": 6, "hidden_size": 64, "intermediate_size": 64,
			"vocab_size": 262144, "num_attention_heads": %d, "num_key_value_heads": %d, "head_dim": %d%s}`, m.family, m.heads, m.kvHeads, m.dim, m.more)
		for _, kv := range []string{"f16", "vq4"} {
			if err := checkKernelsOf(t, config, kv); err != nil {
				t.Errorf("%s with --kv %s: %v", m.name, kv, err)
			}
		}
	}
}

// A GPU's start checks the kernels before it fetches any weights.
func TestTooManyExpertsAreRefusedFromTheConfig(t *testing.T) {
	err := checkKernelsOf(t, `{"architectures": ["Qwen3MoeForCausalLM"], "num_hidden_layers": 1, "num_experts_per_tok": 17}`, "f16")
	if err == nil || !strings.Contains(err.Error(), "takes 17 of 128 experts") {
		t.Errorf("got %v", err)
	}
}
