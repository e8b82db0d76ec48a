package model

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// decoderConfig holds the fields, other than attention's, that every family has. A family fills
// in transformers' defaults for it.
type decoderConfig struct {
	Intermediate  int     `json:"intermediate_size"`
	Vocab         int     `json:"vocab_size"`
	NormEps       float32 `json:"rms_norm_eps"`
	Activation    string  `json:"hidden_act"`
	AttentionBias bool    `json:"attention_bias"`
	MLPBias       bool    `json:"mlp_bias"`

	headNorm HeadNorm
}

// read decodes a config over the defaults and into more targets. Its shape has a dense block for each layer, without RoPE or an activation.
func (c *decoderConfig) read(config []byte, d *Description, more ...any) (*Shape, error) {
	if err := decode(config, append(more, c)...); err != nil {
		return nil, err
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	s := &Shape{
		Layers: d.Layers, Hidden: d.Hidden, Vocab: c.Vocab, Context: d.Context, NormEps: c.NormEps,
		Parts: Parts{QKVBias: c.AttentionBias, OutputBias: c.AttentionBias},
	}
	for _, layer := range slices.Concat(d.KV, d.borrowers) {
		layer.HeadNorm = c.headNorm
		s.Blocks = append(s.Blocks, Block{Attention: layer, Intermediate: c.Intermediate})
	}
	return s, nil
}

// readWithRope is read for a family that names its activation in hidden_act, and has one RoPE for all layers.
func (c *decoderConfig) readWithRope(config []byte, d *Description, family ropeFamily, more ...any) (*Shape, error) {
	s, err := c.read(config, d, more...)
	if err != nil {
		return nil, err
	}
	if s.Activation, err = activation("hidden_act", c.Activation); err != nil {
		return nil, err
	}
	return s, family.addTo(s, config)
}

func (c *decoderConfig) check() error {
	switch {
	case c.MLPBias:
		return unsupported("mlp_bias", true, "MLPs without biases")
	case c.NormEps <= 0:
		return errors.New("rms_norm_eps must be positive")
	}
	return checkSizes(size{"intermediate_size", c.Intermediate, maxIntermediate}, size{"vocab_size", c.Vocab, maxVocab})
}

func activation(field, name string) (Activation, error) {
	switch name {
	case "", "silu", "swish":
		return SiLU, nil
	case "gelu_pytorch_tanh", "gelu_new":
		return GELU, nil
	}
	return 0, unsupported(field, fmt.Sprintf("%q", name), "silu and gelu_pytorch_tanh")
}

// summarize copies the first block's sizes to the shape's own fields, and drops the blocks if those then give them all.
func (s *Shape) summarize() {
	blocks, first := s.Blocks, s.Blocks[0]
	s.Heads, s.KVHeads, s.HeadDim, s.Intermediate = first.Heads, first.KVHeads, first.HeadDim, first.Intermediate
	s.ScoreScale, s.SoftCap, s.RopeFrequencies = first.ScoreScale, first.SoftCap, first.RopeFrequencies
	if slices.ContainsFunc(blocks, func(b Block) bool { return b.Window > 0 }) {
		for _, b := range blocks {
			s.Windows = append(s.Windows, b.Window)
		}
	}
	s.Blocks = nil
	for i, b := range blocks {
		if !reflect.DeepEqual(b, s.Block(i)) {
			s.Blocks = blocks
			return
		}
	}
}
