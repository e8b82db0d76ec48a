package model

import (
	"cmp"
	"maps"
)

func init() {
	register(architecture{name: "Gemma3ForCausalLM", describe: describeGemma3, shape: readGemma3, names: naming{gainOffset: 1}})
	register(architecture{name: "Gemma3ForConditionalGeneration", describe: describeGemma3, shape: readGemma3, nested: true,
		names: naming{prefix: olderMultimodalPrefix, gainOffset: 1}})
}

func describeGemma3(config []byte) (*Description, error) {
	return gemmaAttention{Scalar: 256, Pattern: 6}.describe(config, 131072)
}

func readGemma3(config configs, d *Description) (*Shape, error) {
	c := struct {
		Theta      float64               `json:"rope_theta"`
		LocalTheta float64               `json:"rope_local_base_freq"`
		Scaling    ropeObject            `json:"rope_scaling"`
		Parameters map[string]ropeObject `json:"rope_parameters"`
	}{Theta: 1e6, LocalTheta: 1e4}
	if err := checkLayerRopes(config.text); err != nil {
		return nil, err
	}
	s, err := gemmaDecoder{vocab: 262208, headNorm: EachHead}.read(config, d, &c)
	switch {
	case err != nil:
		return nil, err
	// Transformers would ignore these caps, so they are refused as ambiguous.
	case d.KV[0].SoftCap != 0:
		return nil, unsupported("attn_logit_softcapping", d.KV[0].SoftCap, "Gemma 3 without it")
	case s.LogitCap != 0 && config.arch.nested:
		return nil, unsupported("final_logit_softcapping", s.LogitCap, config.arch.name+" without it")
	}
	full, field := ropeObject{}, "rope_parameters."+fullAttention
	maps.Copy(full, c.Parameters[fullAttention])
	if maps.Copy(full, c.Scaling); len(c.Scaling) > 0 {
		field = "rope_scaling"
	}
	return s, cmp.Or(
		s.addLayerRope(fullAttention, field, full, rope{Theta: c.Theta}),
		s.addLayerRope(slidingAttention, "rope_parameters."+slidingAttention, c.Parameters[slidingAttention], rope{Theta: c.LocalTheta}))
}
