package model

func init() {
	register(architecture{name: "Qwen2ForCausalLM", describe: describeQwen2})
	register(architecture{name: "Qwen3ForCausalLM", describe: describeQwen3})
	register(architecture{name: "Qwen3MoeForCausalLM", describe: describeQwen3Moe})
	register(architecture{name: "Qwen3VLForConditionalGeneration", describe: nested(withoutWindows(func() attentionConfig {
		return attentionConfig{Layers: 32, Hidden: 4096, Heads: 32, KVHeads: new(32), HeadDim: new(128), Context: 128000}
	}))})
	register(architecture{name: "Qwen3VLMoeForConditionalGeneration", describe: nested(withoutWindows(func() attentionConfig {
		return attentionConfig{Layers: 24, Hidden: 2048, Heads: 16, KVHeads: new(16), Context: 128000}
	}))})
}

// qwenWindows says where sliding_window applies. Published configs set it without using it.
type qwenWindows struct {
	Used       bool `json:"use_sliding_window"`
	FirstLayer int  `json:"max_window_layers"`
}

func describeQwen2(config []byte) (*Description, error) {
	return describeDenseQwen(config, nil)
}

func describeQwen3(config []byte) (*Description, error) {
	return describeDenseQwen(config, new(128))
}

func describeDenseQwen(config []byte, headDim *int) (*Description, error) {
	c := attentionConfig{Layers: 32, Hidden: 4096, Heads: 32, KVHeads: new(32), HeadDim: headDim, Context: 32768, SlidingWindow: new(4096)}
	windows := qwenWindows{FirstLayer: 28}
	if err := decode(config, &c, &windows); err != nil {
		return nil, err
	}
	return c.describe(func(layer int) bool { return windows.Used && c.SlidingWindow != nil && layer >= windows.FirstLayer })
}

// The mixture of experts ignores max_window_layers and layer_types.
func describeQwen3Moe(config []byte) (*Description, error) {
	c := attentionConfig{Layers: 24, Hidden: 2048, Heads: 32, KVHeads: new(4), Context: 32768, SlidingWindow: new(4096)}
	var windows qwenWindows
	if err := decode(config, &c, &windows); err != nil {
		return nil, err
	}
	c.LayerTypes = nil
	return c.describe(func(int) bool { return windows.Used && c.SlidingWindow != nil })
}
