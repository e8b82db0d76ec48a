package model

import "fmt"

func init() {
	register(architecture{name: "Gemma4ForCausalLM", describe: describeGemma4})
	register(architecture{name: "Gemma4ForConditionalGeneration", describe: nested(describeGemma4)})
}

// gemma4Config holds what Gemma 4 adds to attention.
type gemma4Config struct {
	// The layers without a window have heads of their own.
	GlobalHeadDim int  `json:"global_head_dim"`
	GlobalKVHeads *int `json:"num_global_key_value_heads"`
	// KeysAreValues shares one projection. Both are still cached, as they are normed apart.
	KeysAreValues bool `json:"attention_k_eq_v"`
	// PerLayer replaces the global fields in a config that transformers has saved again.
	PerLayer     map[int]layerHeads `json:"per_layer_config"`
	SharedLayers int                `json:"num_kv_shared_layers"`
}

type layerHeads struct {
	KVHeads *int `json:"num_key_value_heads"`
	HeadDim *int `json:"head_dim"`
}

func describeGemma4(config []byte) (*Description, error) {
	c := attentionConfig{Layers: 30, Hidden: 2304, Heads: 8, KVHeads: new(4), HeadDim: new(256), Context: 131072, SlidingWindow: new(512)}
	g := gemma4Config{GlobalHeadDim: 512}
	if err := decode(config, &c, &g); err != nil {
		return nil, err
	}
	// The last layer never has a window, whatever the config says.
	if n := len(c.LayerTypes); n > 0 {
		c.LayerTypes[n-1] = fullAttention
	}
	d, err := c.describe(func(layer int) bool { return (layer+1)%6 != 0 && layer+1 < c.Layers })
	if err != nil {
		return nil, err
	}
	if g.SharedLayers < 0 || g.SharedLayers >= d.Layers {
		return nil, fmt.Errorf("num_kv_shared_layers is %d; it must be from 0 to %d", g.SharedLayers, d.Layers-1)
	}
	d.KV = d.KV[:d.Layers-g.SharedLayers]
	for i := range d.KV {
		d.KV[i].ScoreScale = 1
		if err := g.setHeads(i, &d.KV[i]); err != nil {
			return nil, err
		}
	}
	return d, nil
}

func (g *gemma4Config) setHeads(index int, layer *Attention) error {
	if g.PerLayer != nil {
		own := g.PerLayer[index]
		layer.KVHeads, layer.HeadDim = valueOr(own.KVHeads, layer.KVHeads), valueOr(own.HeadDim, layer.HeadDim)
		prefix := fmt.Sprintf("per_layer_config.%d.", index)
		return checkHeads(*layer, prefix+"num_key_value_heads", prefix+"head_dim")
	}
	if layer.Window > 0 {
		return nil
	}
	layer.HeadDim = g.GlobalHeadDim
	if g.KeysAreValues {
		layer.KVHeads = valueOr(g.GlobalKVHeads, layer.KVHeads)
	}
	return checkHeads(*layer, "num_global_key_value_heads", "global_head_dim")
}
