package model

import (
	"cmp"
	"errors"
	"math"

	"github.com/kerf/kerf/internal/half"
)

// gemmaDecoder holds what every Gemma has beyond decoderConfig.
type gemmaDecoder struct {
	Activation string   `json:"hidden_activation"`
	LogitCap   *float32 `json:"final_logit_softcapping"`
	// Bidirectional is "vision" where only an image's tokens see later ones.
	Bidirectional any `json:"use_bidirectional_attention"`

	vocab    int
	headNorm HeadNorm
}

// read returns a shape without RoPE.
func (g gemmaDecoder) read(config configs, d *Description, more ...any) (*Shape, error) {
	c := decoderConfig{Intermediate: 9216, Vocab: g.vocab, NormEps: 1e-6, headNorm: g.headNorm}
	s, err := c.read(config.text, d, append(more, &g)...)
	if err != nil {
		return nil, err
	}
	if b := g.Bidirectional; b != nil && b != false && b != "vision" {
		return nil, unsupported("use_bidirectional_attention", b, "causal attention")
	}
	if g.LogitCap != nil {
		if s.LogitCap = *g.LogitCap; s.LogitCap <= 0 {
			return nil, errors.New("final_logit_softcapping must be positive, or null")
		}
	}
	s.TiedHead, s.Parts.OutNorms = true, true
	if s.Activation, err = activation("hidden_activation", cmp.Or(g.Activation, "gelu_pytorch_tanh")); err != nil {
		return nil, err
	}
	s.EmbeddingScale, err = embeddingScale(config, s.Hidden)
	return s, err
}

// embeddingScale returns the root of a width, which transformers rounds to the type of the weights.
func embeddingScale(config configs, width int) (float32, error) {
	var c struct {
		Type    string `json:"dtype"`
		OldType string `json:"torch_dtype"`
	}
	err := cmp.Or(decode(config.text, &c), decode(config.file, &c))
	switch scale := float32(math.Sqrt(float64(width))); cmp.Or(c.Type, c.OldType) {
	case "float32":
		return scale, err
	case "float16":
		return half.FromF16(half.F16(scale)), err
	default:
		return half.FromBF16(half.BF16(scale)), err
	}
}

// gemmaAttention holds what Gemma 2 and 3 add to attention.
type gemmaAttention struct {
	// Scores are divided by the root of Scalar, in place of the head dim's.
	Scalar  float32  `json:"query_pre_attn_scalar"`
	SoftCap *float32 `json:"attn_logit_softcapping"`
	// The last of every Pattern layers has no window.
	Pattern int `json:"sliding_window_pattern"`
}

func (g gemmaAttention) describe(config []byte, context int) (*Description, error) {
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

func (g *gemmaAttention) check() error {
	switch {
	case g.Scalar <= 0:
		return errors.New("query_pre_attn_scalar must be positive")
	case g.SoftCap != nil && *g.SoftCap <= 0:
		return errors.New("attn_logit_softcapping must be positive, or null")
	}
	return checkSizes(size{"sliding_window_pattern", g.Pattern, maxLayers})
}
