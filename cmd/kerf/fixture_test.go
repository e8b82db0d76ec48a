package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// The tiny model's tokens are the letters a to z, a space and an end mark.
const (
	letters    = "abcdefghijklmnopqrstuvwxyz "
	tinyConfig = `{"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 2, "hidden_size": 64, "head_dim": 64,
		"intermediate_size": 96, "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 28,
		"max_position_embeddings": 160}`
	tinyTemplate = `{% for m in messages %}{{ m.role[0] }}{{ m.content }}<end>{% endfor %}{% if add_generation_prompt %}a{% endif %}`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// tinyModel writes a whole model folder.
func tinyModel(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	writeFile(t, dir, "config.json", tinyConfig)
	writeFile(t, dir, "chat_template.jinja", tinyTemplate)
	writeFile(t, dir, "tokenizer.json", tinyTokenizer())
	config, err := model.ReadConfig(dir)
	must(t, err)
	must(t, safetensors.Write(filepath.Join(dir, safetensors.SingleFile), tensors(model.Random(config.Shape, 7))))
	return dir
}

func tinyTokenizer() string {
	var vocab []string
	for id, letter := range []rune(strings.Replace(letters, " ", "Ġ", 1)) {
		vocab = append(vocab, fmt.Sprintf(`"%c": %d`, letter, id))
	}
	return `{"version": "1.0", "added_tokens": [{"id": 27, "content": "<end>", "special": true}],
		"pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true}, "decoder": {"type": "ByteLevel"},
		"model": {"type": "BPE", "merges": [], "vocab": {` + strings.Join(vocab, ", ") + `}}}`
}

func tensors(w *model.Weights) map[string]safetensors.Tensor {
	all := map[string]safetensors.Tensor{}
	add := func(prefix string, matrices map[string]model.Matrix) {
		for name, m := range matrices {
			shape := []int{m.Rows, m.Cols}
			if m.Rows == 1 {
				shape = shape[1:]
			}
			all[prefix+name+".weight"] = safetensors.Tensor{DType: safetensors.BF16, Shape: shape, Data: m.Data}
		}
	}
	add("", map[string]model.Matrix{"model.embed_tokens": w.Embedding, "model.norm": w.Norm, "lm_head": w.Head})
	for i, l := range w.Layers {
		add(fmt.Sprintf("model.layers.%d.", i), map[string]model.Matrix{
			"input_layernorm": l.AttentionNorm, "post_attention_layernorm": l.MLPNorm,
			"self_attn.q_proj": l.Query, "self_attn.k_proj": l.Key, "self_attn.v_proj": l.Value, "self_attn.o_proj": l.Output,
			"mlp.gate_proj": l.Gate, "mlp.up_proj": l.Up, "mlp.down_proj": l.Down,
		})
	}
	return all
}

// spell is the text of tokens.
func spell(tokens []int32) string {
	var text []byte
	for _, token := range tokens {
		if int(token) < len(letters) {
			text = append(text, letters[token])
		}
	}
	return string(text)
}

type outcome struct {
	status   int
	out, log string
}

func kerf(t *testing.T, stdin string, args ...string) outcome {
	t.Helper()
	var out, log strings.Builder
	status := execute(t.Context(), args, &console{in: strings.NewReader(stdin), out: &out, log: &log})
	return outcome{status, out.String(), log.String()}
}

// runArgs is a `kerf run` on the CPU.
func runArgs(dir string, args ...string) []string {
	return append([]string{"run", dir, "--device", "cpu"}, args...)
}

// jsonLines parses the output of a command that must have succeeded.
func jsonLines[T any](t *testing.T, o outcome) []T {
	t.Helper()
	if o.status != 0 {
		t.Fatalf("status %d: %s", o.status, o.log)
	}
	var values []T
	for line := range strings.Lines(o.out) {
		var value T
		must(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	return values
}

func results(t *testing.T, dir string, args ...string) []result {
	t.Helper()
	return jsonLines[result](t, kerf(t, "", runArgs(dir, append(args, "--json")...)...))
}

func expectFailure(t *testing.T, o outcome, want string) {
	t.Helper()
	if o.status == 0 || o.out != "" || !strings.HasPrefix(o.log, "kerf: ") || strings.Count(o.log, "\n")-strings.Count(o.log, "\n  ") != 1 || !strings.Contains(o.log, want) {
		t.Errorf("got %+v, want a failure of one line with %q", o, want)
	}
}
