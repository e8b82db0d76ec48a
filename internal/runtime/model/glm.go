package model

func init() {
	register(architecture{name: "Glm4MoeForCausalLM", describe: withoutWindows(func() attentionConfig {
		return attentionConfig{Layers: 46, Hidden: 4096, Heads: 96, KVHeads: new(8), Context: 131072}
	})})
}
