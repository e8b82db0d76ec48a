package model

func init() {
	register(architecture{name: "MiniMaxM2ForCausalLM", describe: withoutWindows(func() attentionConfig {
		return attentionConfig{Layers: 62, Hidden: 3072, Heads: 48, KVHeads: new(8), HeadDim: new(128), Context: 196608}
	})})
}
