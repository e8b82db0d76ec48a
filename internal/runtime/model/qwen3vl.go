package model

func init() {
	names := naming{prefix: multimodalPrefix}
	register(architecture{name: "Qwen3VLForConditionalGeneration", nested: true, names: names, shape: readQwen3VL,
		describe: withoutWindows(func() attentionConfig {
			return attentionConfig{Layers: 32, Hidden: 4096, Heads: 32, KVHeads: new(32), HeadDim: new(128), Context: 128000}
		})})
	register(architecture{name: "Qwen3VLMoeForConditionalGeneration", nested: true, names: names, shape: readQwen3VLMoe,
		describe: withoutWindows(func() attentionConfig {
			return attentionConfig{Layers: 24, Hidden: 2048, Heads: 16, KVHeads: new(16), Context: 128000}
		})})
}

var qwenVLRope = ropeFamily{theta: 5e5, sections: []int{24, 20, 20}}

func readQwen3VL(config configs, d *Description) (*Shape, error) {
	s, err := qwen3Defaults(22016).readWithRope(config.text, d, qwenVLRope)
	if err != nil {
		return nil, err
	}
	return s, readDeepstack(config.file, s)
}

func readQwen3VLMoe(config configs, d *Description) (*Shape, error) {
	experts := qwenExperts{Count: 60, Chosen: 4, Intermediate: 1408, Step: 1, Normalized: true}
	s, err := qwen3Defaults(5632).readWithRope(config.text, d, qwenVLRope, &experts)
	if err != nil {
		return nil, err
	}
	if !experts.Normalized {
		return nil, unsupported("norm_topk_prob", false, "Qwen3-VL with normalised scores, as transformers does")
	}
	if err := experts.addTo(s); err != nil {
		return nil, err
	}
	return s, readDeepstack(config.file, s)
}

// readDeepstack counts the vision layers whose features join the decoder's first layers.
func readDeepstack(file []byte, s *Shape) error {
	var c struct {
		Vision struct {
			Layers []int `json:"deepstack_visual_indexes"`
		} `json:"vision_config"`
	}
	c.Vision.Layers = []int{8, 16, 24}
	err := decode(file, &c)
	s.Deepstack = min(len(c.Vision.Layers), s.Layers)
	return err
}
