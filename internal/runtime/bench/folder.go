package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kerf/kerf/internal/runtime/model"
)

// WriteFolder writes what a server needs to run a built-in shape with seeded weights: a config,
// and a tokenizer whose every token is a word of six characters, so that each costs a word's detokenising.
func WriteFolder(dir string, shape *model.Shape) error {
	vocab := make(map[string]int, shape.Vocab)
	for id := range shape.Vocab {
		vocab[fmt.Sprintf("Ġ%06x", id)] = id
	}
	byteLevel := map[string]any{"type": "ByteLevel", "add_prefix_space": false, "use_regex": true}
	for name, content := range map[string]map[string]any{
		"config.json": {
			"architectures": []string{shape.Architecture}, "num_hidden_layers": shape.Layers,
			"hidden_size": shape.Hidden, "intermediate_size": cmp.Or(shape.Intermediate, 1),
			"num_attention_heads": shape.Heads, "num_key_value_heads": shape.KVHeads, "head_dim": shape.HeadDim,
			"vocab_size": shape.Vocab, "max_position_embeddings": shape.Context, "tie_word_embeddings": shape.TiedHead,
			"num_experts": shape.Routing.Count, "num_experts_per_tok": shape.Routing.Chosen,
			"moe_intermediate_size": shape.Routing.Intermediate, "norm_topk_prob": shape.Routing.Normalized,
		},
		"tokenizer.json": {
			"version": "1.0", "pre_tokenizer": byteLevel, "decoder": byteLevel,
			"model": map[string]any{"type": "BPE", "vocab": vocab, "merges": []string{}},
		},
	} {
		text, err := json.Marshal(content)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
			return err
		}
	}
	return nil
}
