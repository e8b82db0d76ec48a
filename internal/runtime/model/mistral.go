package model

func init() {
	register(architecture{name: "MistralForCausalLM", describe: describeMistral, shape: readDecoder, weights: llamaWeights})
}

// A Mistral config that does not mention the sliding window has one.
func describeMistral(config []byte) (*Description, error) {
	c := attentionConfig{Context: 131072, KVHeads: new(8), SlidingWindow: new(4096)}
	if err := decode(config, &c); err != nil {
		return nil, err
	}
	return c.describe(func(int) bool { return c.SlidingWindow != nil })
}
