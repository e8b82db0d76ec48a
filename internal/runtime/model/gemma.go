package model

import (
	"errors"
	"math"
)

func init() {
	register(architecture{name: "Gemma2ForCausalLM", describe: describeGemma2})
	register(architecture{name: "Gemma3ForCausalLM", describe: describeGemma3})
	register(architecture{name: "Gemma3ForConditionalGeneration", describe: nested(describeGemma3)})
}

// gemmaConfig holds what Gemma 2 and 3 add to attention.
type gemmaConfig struct {
	// Scores are divided by the root of Scalar, in place of the head dim's.
	Scalar  float32  `json:"query_pre_attn_scalar"`
	SoftCap *float32 `json:"attn_logit_softcapping"`
	// The last of every Pattern layers has no window.
	Pattern int `json:"sliding_window_pattern"`
}

func describeGemma2(config []byte) (*Description, error) {
	return describeGemma(config, 8192, gemmaConfig{Scalar: 256, SoftCap: new(float32(50)), Pattern: 2})
}

func describeGemma3(config []byte) (*Description, error) {
	return describeGemma(config, 131072, gemmaConfig{Scalar: 256, Pattern: 6})
}

func describeGemma(config []byte, context int, g gemmaConfig) (*Description, error) {
	c := attentionConfig{Layers: 26, Hidden: 2304, Heads: 8, KVHeads: new(4), HeadDim: new(256), Context: context, SlidingWindow: new(4096)}
	if err := decode(config, &c, &g); err != nil {
		return nil, err
	}
	if err := g.check(); err != nil {
		return nil, err
	}
	d, err := c.describe(func(layer int) bool { return (layer+1)%g.Pattern != 0 })
	if err != nil {
		return nil, err
	}
	for i := range d.KV {
		d.KV[i].ScoreScale = float32(1 / math.Sqrt(float64(g.Scalar)))
		if g.SoftCap != nil {
			d.KV[i].SoftCap = *g.SoftCap
		}
	}
	return d, nil
}

func (g *gemmaConfig) check() error {
	switch {
	case g.Scalar <= 0:
		return errors.New("query_pre_attn_scalar must be positive")
	case g.SoftCap != nil && *g.SoftCap <= 0:
		return errors.New("attn_logit_softcapping must be positive, or null")
	}
	return checkSizes(size{"sliding_window_pattern", g.Pattern, maxLayers})
}
