package model

func init() {
	register(architecture{name: "MistralForCausalLM", shape: mistralShape, weights: llamaWeights})
}

// mistralShape differs from Llama's in its defaults: a config that does not
// mention the sliding window has one.
func mistralShape(config []byte) (*Shape, error) {
	return readDecoder(config, decoderConfig{Context: 131072, KVHeads: new(8), SlidingWindow: new(4096)})
}
