package model

import (
	"fmt"
)

// The entries of layer_types.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
)

// attentionConfig holds the fields that shape the KV cache in every family. A
// family fills in transformers' defaults for it, and decodes a config over them.
type attentionConfig struct {
	Layers        int      `json:"num_hidden_layers"`
	Hidden        int      `json:"hidden_size"`
	Heads         int      `json:"num_attention_heads"`
	KVHeads       *int     `json:"num_key_value_heads"`
	HeadDim       *int     `json:"head_dim"`
	Context       int      `json:"max_position_embeddings"`
	SlidingWindow *int     `json:"sliding_window"`
	LayerTypes    []string `json:"layer_types"`
}

// withoutWindows describes a family whose layers all see every token.
func withoutWindows(defaults func() attentionConfig) func([]byte) (*Description, error) {
	return func(config []byte) (*Description, error) {
		c := defaults()
		if err := decode(config, &c); err != nil {
			return nil, err
		}
		if err := c.refuseWindows("this architecture with full attention"); err != nil {
			return nil, err
		}
		c.LayerTypes = nil
		return c.describe(func(int) bool { return false })
	}
}

// describe lays out the layers. slides says which have a window when layer_types does not.
func (c *attentionConfig) describe(slides func(layer int) bool) (*Description, error) {
	err := checkSizes(
		size{"num_hidden_layers", c.Layers, maxLayers}, size{"hidden_size", c.Hidden, maxHidden},
		size{"num_attention_heads", c.Heads, maxHeads}, size{"max_position_embeddings", c.Context, maxContext})
	if err != nil {
		return nil, err
	}
	layer := Attention{Heads: c.Heads, KVHeads: valueOr(c.KVHeads, c.Heads), HeadDim: valueOr(c.HeadDim, c.Hidden/c.Heads)}
	if err := checkHeads(layer, "num_key_value_heads", "head_dim"); err != nil {
		return nil, err
	}
	layer.ScoreScale = inverseRoot(layer.HeadDim)
	if c.LayerTypes != nil && len(c.LayerTypes) != c.Layers {
		return nil, fmt.Errorf("layer_types has %d entries, and num_hidden_layers is %d", len(c.LayerTypes), c.Layers)
	}
	d := &Description{Layers: c.Layers, Hidden: c.Hidden, Context: c.Context}
	for i := range c.Layers {
		if layer.Window, err = c.window(i, slides); err != nil {
			return nil, err
		}
		if layer.Window > 0 {
			d.SlidingLayers++
		}
		d.KV = append(d.KV, layer)
	}
	return d, nil
}

func (c *attentionConfig) window(layer int, slides func(layer int) bool) (int, error) {
	sliding := slides(layer)
	if c.LayerTypes != nil {
		kind := c.LayerTypes[layer]
		if kind != fullAttention && kind != slidingAttention {
			return 0, unsupported(fmt.Sprintf("layer_types[%d]", layer), fmt.Sprintf("%q", kind), fullAttention+" and "+slidingAttention)
		}
		sliding = kind == slidingAttention
	}
	if !sliding {
		return 0, nil
	}
	window := valueOr(c.SlidingWindow, 0)
	return window, checkSizes(size{"sliding_window", window, maxContext})
}

// checkHeads names the fields that the layer's KV heads and head dim came from.
func checkHeads(layer Attention, kvHeadsField, headDimField string) error {
	if err := checkSizes(size{kvHeadsField, layer.KVHeads, maxHeads}, size{headDimField, layer.HeadDim, maxHeadDim}); err != nil {
		return err
	}
	switch {
	case layer.Heads%layer.KVHeads != 0:
		return fmt.Errorf("num_attention_heads is %d, which is no multiple of %s, %d", layer.Heads, kvHeadsField, layer.KVHeads)
	case layer.HeadDim%2 != 0:
		return fmt.Errorf("%s is %d; RoPE needs an even number", headDimField, layer.HeadDim)
	}
	return nil
}

func valueOr(field *int, fallback int) int {
	if field == nil {
		return fallback
	}
	return *field
}
