package model

func init() {
	register(architecture{name: "Gemma2ForCausalLM", describe: describeGemma2, shape: readGemma2, names: naming{gainOffset: 1}})
}

func describeGemma2(config []byte) (*Description, error) {
	return gemmaAttention{Scalar: 256, SoftCap: new(float32(50)), Pattern: 2}.describe(config, 8192)
}

func readGemma2(config configs, d *Description) (*Shape, error) {
	s, err := gemmaDecoder{LogitCap: new(float32(30)), vocab: 256000}.read(config, d)
	if err != nil {
		return nil, err
	}
	return s, ropeFamily{theta: 1e4}.addTo(s, config.text)
}
