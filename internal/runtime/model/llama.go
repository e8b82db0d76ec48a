package model

import (
	"fmt"
	"slices"
)

const llamaName = "LlamaForCausalLM"

func init() {
	register(architecture{name: llamaName, describe: describeLlama, shape: readLlama})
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

func readLlama(config configs, d *Description) (*Shape, error) {
	c := decoderConfig{NormEps: 1e-6}
	return c.readWithRope(config.text, d, ropeFamily{theta: 1e4})
}
