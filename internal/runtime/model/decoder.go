package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
)

// The largest sizes that a config may state. Each is several times that of any
// published model.
const (
	maxLayers       = 1 << 10
	maxHidden       = 1 << 17
	maxIntermediate = 1 << 19
	maxHeads        = 1 << 10
	maxHeadDim      = 1 << 11
	maxVocab        = 1 << 22
	maxContext      = 1 << 24 // float32 holds every position up to here
)

// decoderConfig holds the fields that Llama and its descendants share.
type decoderConfig struct {
	Layers       int     `json:"num_hidden_layers"`
	Hidden       int     `json:"hidden_size"`
	Intermediate int     `json:"intermediate_size"`
	Heads        int     `json:"num_attention_heads"`
	KVHeads      *int    `json:"num_key_value_heads"`
	HeadDim      *int    `json:"head_dim"`
	Vocab        int     `json:"vocab_size"`
	Context      int     `json:"max_position_embeddings"`
	NormEps      float32 `json:"rms_norm_eps"`
	TiedHead     bool    `json:"tie_word_embeddings"`

	Activation    string          `json:"hidden_act"`
	AttentionBias bool            `json:"attention_bias"`
	MLPBias       bool            `json:"mlp_bias"`
	SlidingWindow *int            `json:"sliding_window"`
	LayerTypes    []string        `json:"layer_types"`
	Quantization  json.RawMessage `json:"quantization_config"`
}

// readDecoder reads a config over c, which holds its family's defaults.
func readDecoder(config []byte, c decoderConfig) (*Shape, error) {
	c.NormEps, c.Activation = 1e-6, "silu"
	if err := decode(config, &c); err != nil {
		return nil, err
	}
	if err := c.checkSupported(); err != nil {
		return nil, err
	}
	s := c.shape()
	if err := checkSizes(s); err != nil {
		return nil, err
	}
	scaling, err := readRope(config, s)
	if err != nil {
		return nil, err
	}
	s.ScoreScale = scoreScale(s.HeadDim)
	s.RopeFrequencies = scaling.frequencies(s.HeadDim)
	return s, nil
}

func scoreScale(headDim int) float32 { return float32(1 / math.Sqrt(float64(headDim))) }

func (c *decoderConfig) checkSupported() error {
	switch {
	case !isNull(c.Quantization):
		return unsupported("quantization_config", "set", "F32, F16 and BF16 checkpoints")
	case c.Activation != "silu" && c.Activation != "swish":
		return unsupported("hidden_act", fmt.Sprintf("%q", c.Activation), "silu")
	case c.AttentionBias:
		return unsupported("attention_bias", true, "projections without biases")
	case c.MLPBias:
		return unsupported("mlp_bias", true, "projections without biases")
	case c.SlidingWindow != nil && *c.SlidingWindow < c.Context:
		return unsupported("sliding_window", *c.SlidingWindow, "full attention, where it is null")
	}
	for i, kind := range c.LayerTypes {
		if kind != "full_attention" {
			return unsupported(fmt.Sprintf("layer_types[%d]", i), fmt.Sprintf("%q", kind), "full_attention")
		}
	}
	return nil
}

func (c *decoderConfig) shape() *Shape {
	s := &Shape{
		Layers: c.Layers, Hidden: c.Hidden, Intermediate: c.Intermediate,
		Heads: c.Heads, KVHeads: c.Heads, HeadDim: c.Hidden / max(c.Heads, 1),
		Vocab: c.Vocab, Context: c.Context, NormEps: c.NormEps, TiedHead: c.TiedHead,
	}
	if c.KVHeads != nil {
		s.KVHeads = *c.KVHeads
	}
	if c.HeadDim != nil {
		s.HeadDim = *c.HeadDim
	}
	return s
}

func checkSizes(s *Shape) error {
	for _, size := range []struct {
		field       string
		value, most int
	}{
		{"num_hidden_layers", s.Layers, maxLayers},
		{"hidden_size", s.Hidden, maxHidden},
		{"intermediate_size", s.Intermediate, maxIntermediate},
		{"num_attention_heads", s.Heads, maxHeads},
		{"num_key_value_heads", s.KVHeads, maxHeads},
		{"head_dim", s.HeadDim, maxHeadDim},
		{"vocab_size", s.Vocab, maxVocab},
		{"max_position_embeddings", s.Context, maxContext},
	} {
		if size.value == 0 {
			return fmt.Errorf("%s is missing or zero; it must be from 1 to %d", size.field, size.most)
		}
		if size.value < 0 || size.value > size.most {
			return fmt.Errorf("%s is %d; it must be from 1 to %d", size.field, size.value, size.most)
		}
	}
	switch {
	case s.Heads%s.KVHeads != 0:
		return fmt.Errorf("num_attention_heads is %d, which is no multiple of num_key_value_heads, %d", s.Heads, s.KVHeads)
	case s.HeadDim%2 != 0:
		return fmt.Errorf("head_dim is %d; RoPE needs an even number", s.HeadDim)
	case s.NormEps <= 0:
		return errors.New("rms_norm_eps must be positive")
	}
	return nil
}
