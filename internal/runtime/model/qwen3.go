package model

func init() {
	register(architecture{name: "Qwen3ForCausalLM", describe: describeDenseQwen(128), shape: readQwen3})
}

func qwen3Defaults(intermediate int) *decoderConfig {
	return &decoderConfig{Intermediate: intermediate, Vocab: qwenVocab, NormEps: 1e-6, headNorm: EachHead}
}

func readQwen3(config configs, d *Description) (*Shape, error) {
	return qwen3Defaults(22016).readWithRope(config.text, d, ropeFamily{theta: 1e4})
}
