package engine

import (
	"bytes"
	"errors"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/kerf/kerf/internal/runtime/batch"
	"github.com/kerf/kerf/internal/runtime/model"
	"github.com/kerf/kerf/internal/runtime/safetensors"
)

// badToken has an embedding of NaNs. It is in no prompt of request's.
const badToken = 63

// damage gives the options' model a checkpoint with that one flaw.
func damage(t *testing.T, options Options) Options {
	t.Helper()
	config, err := model.ReadConfig(options.Model)
	if err != nil {
		t.Fatal(err)
	}
	w, tensors := model.Random(config.Shape, 1), map[string]safetensors.Tensor{}
	w.Embedding.Data = append(slices.Clone(w.Embedding.Data[:2*badToken*w.Embedding.Cols]), bytes.Repeat([]byte{0xff}, 2*w.Embedding.Cols)...)
	l, layer := w.Layers[0], "model.layers.0."
	for name, m := range map[string]model.Matrix{
		"model.embed_tokens": w.Embedding, "model.norm": w.Norm, "lm_head": w.Head,
		layer + "input_layernorm": l.AttentionNorm, layer + "post_attention_layernorm": l.MLPNorm,
		layer + "self_attn.q_proj": l.Query, layer + "self_attn.k_proj": l.Key, layer + "self_attn.v_proj": l.Value, layer + "self_attn.o_proj": l.Output,
		layer + "mlp.gate_proj": l.Gate, layer + "mlp.up_proj": l.Up, layer + "mlp.down_proj": l.Down,
	} {
		shape := slices.DeleteFunc([]int{m.Rows, m.Cols}, func(size int) bool { return size == 1 })
		tensors[name+".weight"] = safetensors.Tensor{DType: safetensors.BF16, Shape: shape, Data: m.Data}
	}
	if err := safetensors.Write(filepath.Join(options.Model, "model.safetensors"), tensors); err != nil {
		t.Fatal(err)
	}
	options.RandomWeights = false
	return options
}

// The sound requests run beside the spoilt one, and then in the pages that it has left.
func TestASpoiltRequestFailsAlone(t *testing.T) {
	onBothDevices(t, func(t *testing.T, options Options) {
		t.Helper()
		options.KV, options.PrefixCache, options.Limits = "vq4", true, batch.Limits{Rows: 32, Sequences: 2, Context: 64}
		s, sound := serve(t, damage(t, options)), request(3, 3)
		sound.Bias = map[int32]float32{badToken: -100}
		want, prompt := answerOf(complete(t, s, sound), 0), slices.Repeat([]int32{badToken}, 28)
		for i, bad := range []batch.Request{
			{Prompt: prompt, MaxTokens: 1},
			{Prompt: prompt, MaxTokens: 5, Pin: 16},
			{Prompt: prompt, ScorePrompt: true, PromptOnly: true},
			{Prompt: slices.Concat(prompt, prompt), ScorePrompt: true},
			// Its first token is sound, and then spoils the page that it fills.
			{Prompt: make([]int32, 15), Sampling: batch.Sampling{Bias: map[int32]float32{badToken: 100}}},
		} {
			beside, spoilt := submit(t, s, sound), submit(t, s, bad, bad)
			if outputs, err := readAll(spoilt); !errors.Is(err, ErrNotFinite) || len(answerOf(outputs, 0)) != len(bad.Bias) {
				t.Errorf("spoilt request %d gave %d outputs and %v", i, len(outputs), err)
			}
			first, err := readAll(beside)
			if err != nil {
				t.Fatal(err)
			}
			later := complete(t, s, sound, sound)
			got := [][]batch.Event{answerOf(first, 0), answerOf(later, 0), answerOf(later, 1)}
			if diff := cmp.Diff([][]batch.Event{want, want, want}, got, nearOn(s)); diff != "" {
				t.Errorf("with spoilt request %d: %s", i, diff)
			}
			if cached := s.Stats().PagesCached; cached > 0 {
				t.Fatalf("spoilt request %d left %d pages in the cache", i, cached)
			}
		}
		drain(t, s)
	})
}

// nearOn allows for a GPU's rounding, which depends on the batch. The CPU has none.
func nearOn(s *Service) cmp.Option {
	return cmp.Comparer(func(a, b float32) bool { return a == b || s.engine.gpu != nil && max(a-b, b-a) < 0.02 })
}
