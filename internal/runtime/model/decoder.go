package model

import (
	"encoding/json"
	"errors"
	"fmt"
)

// decoderConfig holds the fields, other than attention's, that Llama and its descendants share.
type decoderConfig struct {
	Intermediate int     `json:"intermediate_size"`
	Vocab        int     `json:"vocab_size"`
	NormEps      float32 `json:"rms_norm_eps"`
	TiedHead     bool    `json:"tie_word_embeddings"`

	Activation    string          `json:"hidden_act"`
	AttentionBias bool            `json:"attention_bias"`
	MLPBias       bool            `json:"mlp_bias"`
	Quantization  json.RawMessage `json:"quantization_config"`
}

// readDecoder reads the rest of a config whose layers differ in nothing but their windows.
func readDecoder(config []byte, d *Description) (*Shape, error) {
	c := decoderConfig{NormEps: 1e-6, Activation: "silu"}
	if err := decode(config, &c); err != nil {
		return nil, err
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	first := d.KV[0]
	s := &Shape{
		Layers: d.Layers, Hidden: d.Hidden, Intermediate: c.Intermediate,
		Heads: first.Heads, KVHeads: first.KVHeads, HeadDim: first.HeadDim,
		Vocab: c.Vocab, Context: d.Context, NormEps: c.NormEps, TiedHead: c.TiedHead,
		ScoreScale: first.ScoreScale, SoftCap: first.SoftCap,
	}
	if d.SlidingLayers > 0 {
		for _, layer := range d.KV {
			s.Windows = append(s.Windows, layer.Window)
		}
	}
	scaling, err := readRope(config, s)
	if err != nil {
		return nil, err
	}
	s.RopeFrequencies = scaling.frequencies(s.HeadDim)
	return s, nil
}

func (c *decoderConfig) check() error {
	switch {
	case !isNull(c.Quantization):
		return unsupported("quantization_config", "set", "F32, F16 and BF16 checkpoints")
	case c.Activation != "silu" && c.Activation != "swish":
		return unsupported("hidden_act", fmt.Sprintf("%q", c.Activation), "silu")
	case c.AttentionBias:
		return unsupported("attention_bias", true, "projections without biases")
	case c.MLPBias:
		return unsupported("mlp_bias", true, "projections without biases")
	case c.NormEps <= 0:
		return errors.New("rms_norm_eps must be positive")
	}
	return checkSizes(size{"intermediate_size", c.Intermediate, maxIntermediate}, size{"vocab_size", c.Vocab, maxVocab})
}
