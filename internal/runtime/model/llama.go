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
	w := &Weights{Embedding: from(embeddingTensor, s.Vocab, s.Hidden), Layers: make([]Layer, s.Layers)}
	for i := range w.Layers {
		weight := func(module Module) Matrix {
			outputs, inputs := s.Sizes(module)
			if s.Replaced(i, module) {
				return Matrix{Rows: outputs, Cols: inputs, DType: BF16}
			}
			return from(weightTensor(Place{i, module}), outputs, inputs)
		}
		w.Layers[i] = Layer{
			AttentionNorm: from(attentionNormTensor(i), s.Hidden),
			Query:         weight(Query),
			Key:           weight(Key),
			Value:         weight(Value),
			Output:        weight(Output),
			MLPNorm:       from(mlpNormTensor(i), s.Hidden),
			Gate:          weight(Gate),
			Up:            weight(Up),
			Down:          weight(Down),
		}
	}
	w.Norm = from(normTensor, s.Hidden)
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
