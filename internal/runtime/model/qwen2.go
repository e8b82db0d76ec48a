package model

func init() {
	register(architecture{name: "Qwen2ForCausalLM", describe: describeDenseQwen(0), shape: readQwen2})
}

const qwenVocab = 151936

// qwenWindows says where sliding_window applies. Published configs set it without using it.
type qwenWindows struct {
	Used       bool `json:"use_sliding_window"`
	FirstLayer int  `json:"max_window_layers"`
}

// describeDenseQwen takes the default head dim, or zero to divide the hidden size among the heads.
func describeDenseQwen(headDim int) func([]byte) (*Description, error) {
	return func(config []byte) (*Description, error) {
		c := attentionConfig{Layers: 32, Hidden: 4096, Heads: 32, KVHeads: new(32), Context: 32768, SlidingWindow: new(4096)}
		if headDim > 0 {
			c.HeadDim = new(headDim)
		}
		windows := qwenWindows{FirstLayer: 28}
		if err := decode(config, &c, &windows); err != nil {
			return nil, err
		}
		if !windows.Used {
			c.SlidingWindow = nil
		}
		return c.describe(func(layer int) bool { return c.SlidingWindow != nil && layer >= windows.FirstLayer })
	}
}

func readQwen2(config configs, d *Description) (*Shape, error) {
	c := decoderConfig{Intermediate: 22016, Vocab: qwenVocab, NormEps: 1e-6}
	s, err := c.readWithRope(config.text, d, ropeFamily{theta: 1e4})
	if err != nil {
		return nil, err
	}
	s.Parts = Parts{QKVBias: true}
	return s, nil
}
