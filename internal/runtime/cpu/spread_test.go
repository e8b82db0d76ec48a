package cpu

import (
	"os"
	"path/filepath"
	"testing"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
)

// Benchmarks would flatter a mixture whose rows all picked the same experts.
func TestSeededRoutersSpreadRows(t *testing.T) {
	const (
		rows = 32
		// Rows that each pick 8 of 128 at random use 112 on average.
		least  = 100
		config = `{"architectures": ["Qwen3MoeForCausalLM"], "num_hidden_layers": 48, "hidden_size": 256, "head_dim": 128,
			"num_attention_heads": 4, "num_key_value_heads": 1, "moe_intermediate_size": 96, "vocab_size": 32, "norm_topk_prob": true}`
	)
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, model.ConfigFile), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	read, err := model.ReadConfig(dir)
	if err != nil {
		t.Fatal(err)
	}
	s := setup{shape: read.Shape, weights: model.Random(read.Shape, 1), plan: uniform(read.Shape, pairOf("f16", "f16"))}
	r, seq, used := s.start(t, implementations["native"], 1, batch.Limits{Rows: rows, Sequences: 1, Context: rows}, seeded(1)), &sequence{}, 0
	r.observeInputs = func(layer int, module model.Module, _ blas32.General) {
		if layer > 0 && module == model.Query {
			distinct := map[int]bool{}
			for _, pick := range r.mixture.picks {
				distinct[pick.expert] = true
			}
			used += len(distinct)
		}
	}
	for token := range int32(rows) {
		seq.tokens = append(seq.tokens, token)
	}
	r.step(r.next(seq, rows))
	mean := used / (s.shape.Layers - 1)
	if t.Logf("a prompt's rows use %d experts in a layer", mean); mean < least {
		t.Errorf("want at least %d", least)
	}
}
