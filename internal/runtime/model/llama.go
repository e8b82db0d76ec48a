package model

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
	if err := c.refuseWindows("Llama with full attention; a model with windows is a MistralForCausalLM"); err != nil {
		return nil, err
	}
	return c.describe(func(int) bool { return false })
}

func readLlama(config configs, d *Description) (*Shape, error) {
	c := decoderConfig{NormEps: 1e-6}
	return c.readWithRope(config.text, d, ropeFamily{theta: 1e4})
}
