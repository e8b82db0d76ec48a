package model

func init() {
	register(architecture{name: "MistralForCausalLM", describe: describeMistral, shape: readMistral})
}

// A Mistral config that does not mention the sliding window has one.
func describeMistral(config []byte) (*Description, error) {
	c := attentionConfig{Context: 131072, KVHeads: new(8), SlidingWindow: new(4096)}
	if err := decode(config, &c); err != nil {
		return nil, err
	}
	return c.describe(func(int) bool { return c.SlidingWindow != nil })
}

func readMistral(config configs, d *Description) (*Shape, error) {
	s, err := readLlama(config, d)
	if err == nil && s.Parts.QKVBias {
		return nil, unsupported("attention_bias", true, "Mistral without biases, as transformers does")
	}
	return s, err
}
