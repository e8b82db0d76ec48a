package model

// Llama8B returns the shape of Llama-3.1-8B, for benchmarks.
func Llama8B() *Shape {
	return builtIn(`{"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 32, "hidden_size": 4096,
		"intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256,
		"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_parameters": {"rope_type": "llama3", "rope_theta": 5e5,
		"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}}`)
}

// Qwen3Small returns the shape of Qwen3-0.6B.
func Qwen3Small() *Shape {
	return builtIn(`{"architectures": ["Qwen3ForCausalLM"], "num_hidden_layers": 28, "hidden_size": 1024,
		"intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8,
		"max_position_embeddings": 40960, "rope_theta": 1e6, "tie_word_embeddings": true}`)
}

// Qwen3Mixture returns the shape of Qwen3-30B-A3B.
func Qwen3Mixture() *Shape {
	return builtIn(`{"architectures": ["Qwen3MoeForCausalLM"], "num_hidden_layers": 48, "head_dim": 128,
		"max_position_embeddings": 40960, "rope_theta": 1e6, "norm_topk_prob": true}`)
}

func builtIn(config string) *Shape {
	c, err := parseConfig([]byte(config))
	if err != nil {
		panic("model: " + err.Error())
	}
	return c.Shape
}
