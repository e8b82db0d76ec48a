package model

import (
	"fmt"
	"slices"
)

const llamaName = "LlamaForCausalLM"

func init() {
	register(architecture{name: llamaName, describe: describeLlama, shape: readDecoder, weights: llamaWeights})
}

// Transformers would ignore a window in a Llama config, so one is refused as ambiguous.
func describeLlama(config []byte) (*Description, error) {
	c := attentionConfig{Context: 2048}
	if err := decode(config, &c); err != nil {
		return nil, err
	}
	const runs = "Llama with full attention; a model with windows is a MistralForCausalLM"
	if window := valueOr(c.SlidingWindow, c.Context); window < c.Context {
		return nil, unsupported("sliding_window", window, runs)
	}
	if i := slices.Index(c.LayerTypes, slidingAttention); i >= 0 {
		return nil, unsupported(fmt.Sprintf("layer_types[%d]", i), slidingAttention, runs)
	}
	return c.describe(func(int) bool { return false })
}

func llamaWeights(s *Shape, from tensorSource) *Weights {
	queries, keys := s.Heads*s.HeadDim, s.KVHeads*s.HeadDim
	w := &Weights{Embedding: from(embeddingTensor, s.Vocab, s.Hidden), Layers: make([]Layer, s.Layers)}
	for i := range w.Layers {
		weight := func(module string, dims ...int) Matrix {
			return from(fmt.Sprintf("model.layers.%d.%s.weight", i, module), dims...)
		}
		w.Layers[i] = Layer{
			AttentionNorm: weight("input_layernorm", s.Hidden),
			Query:         weight("self_attn.q_proj", queries, s.Hidden),
			Key:           weight("self_attn.k_proj", keys, s.Hidden),
			Value:         weight("self_attn.v_proj", keys, s.Hidden),
			Output:        weight("self_attn.o_proj", s.Hidden, queries),
			MLPNorm:       weight("post_attention_layernorm", s.Hidden),
			Gate:          weight("mlp.gate_proj", s.Intermediate, s.Hidden),
			Up:            weight("mlp.up_proj", s.Intermediate, s.Hidden),
			Down:          weight("mlp.down_proj", s.Hidden, s.Intermediate),
		}
	}
	w.Norm = from("model.norm.weight", s.Hidden)
	w.Head = w.Embedding
	if !s.TiedHead {
		w.Head = from(headTensor, s.Vocab, s.Hidden)
	}
	return w
}

// Llama8B returns the shape of Llama-3.1-8B, for benchmarks.
func Llama8B() *Shape {
	const headDim = 128
	scaling := rope{Theta: 500000, Type: "llama3", Factor: 8, LowFactor: 1, HighFactor: 4, OriginalContext: 8192}
	return &Shape{
		Architecture: llamaName,
		Layers:       32, Hidden: 4096, Intermediate: 14336,
		Heads: 32, KVHeads: 8, HeadDim: headDim,
		Vocab: 128256, Context: 131072,
		NormEps: 1e-5, ScoreScale: scoreScale(headDim),
		RopeFrequencies: scaling.frequencies(headDim),
	}
}

// Qwen3Small returns a Llama with the dimensions of Qwen3-0.6B.
func Qwen3Small() *Shape {
	const headDim = 128
	plain := rope{Theta: 1000000}
	return &Shape{
		Architecture: llamaName,
		Layers:       28, Hidden: 1024, Intermediate: 3072,
		Heads: 16, KVHeads: 8, HeadDim: headDim,
		Vocab: 151936, Context: 40960, TiedHead: true,
		NormEps: 1e-6, ScoreScale: scoreScale(headDim),
		RopeFrequencies: plain.frequencies(headDim),
	}
}
