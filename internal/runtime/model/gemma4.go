package model

import (
	"cmp"
	"fmt"
)

func init() {
	names := naming{router: "router.proj.weight", experts: "experts", ownMLP: "mlp"}
	register(architecture{name: "Gemma4ForCausalLM", describe: describeGemma4, shape: readGemma4, names: names})
	names.prefix = multimodalPrefix
	register(architecture{name: "Gemma4ForConditionalGeneration", describe: describeGemma4, shape: readGemma4, names: names, nested: true})
}

// gemma4Attention holds what Gemma 4 adds to attention.
type gemma4Attention struct {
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
	g := gemma4Attention{GlobalHeadDim: 512}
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
	own := d.Layers - g.SharedLayers
	for i := range d.KV {
		layer := &d.KV[i]
		layer.ScoreScale, layer.Borrows = 1, i >= own
		layer.NormValues, layer.KeysAreValues = i < own, i < own && g.KeysAreValues && layer.Window == 0
		if err := g.setHeads(i, layer); err != nil {
			return nil, err
		}
	}
	d.KV, d.borrowers = d.KV[:own:own], d.KV[own:]
	return d, nil
}

func (g *gemma4Attention) setHeads(index int, layer *Attention) error {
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

type gemma4Config struct {
	Rope         map[string]ropeObject `json:"rope_parameters"`
	LayerInput   int                   `json:"hidden_size_per_layer_input"`
	InputVocab   int                   `json:"vocab_size_per_layer_input"`
	DoubleWide   bool                  `json:"use_double_wide_mlp"`
	Routed       bool                  `json:"enable_moe_block"`
	Count        int                   `json:"num_experts"`
	Chosen       int                   `json:"top_k_experts"`
	Intermediate int                   `json:"moe_intermediate_size"`
}

func readGemma4(config configs, d *Description) (*Shape, error) {
	const vocab = 262144
	g := gemma4Config{LayerInput: 256, InputVocab: vocab}
	err := cmp.Or(checkLayerRopes(config.text), checkPerLayer(config.text, d.Layers),
		refuseSet(config.text, "Gemma 4 with scaling under rope_parameters."+fullAttention, "rope_scaling"),
		refuseSet(config.text, "Gemma 4 with scores that are neither scaled nor capped", "attn_logit_softcapping", "query_pre_attn_scalar"))
	if err != nil {
		return nil, err
	}
	s, err := gemmaDecoder{vocab: vocab, headNorm: EachHead}.read(config, d, &g)
	if err != nil {
		return nil, err
	}
	s.Parts.LayerScale, s.Parts.ExpertsApart = true, g.Routed
	r := Routing{Count: g.Count, Chosen: g.Chosen, Intermediate: g.Intermediate, Groups: 1, GroupsChosen: 1, Normalized: true, Scale: 1}
	return s, cmp.Or(g.addRope(s), g.addLayerInputs(s, config), g.lendCaches(s, d.KV),
		s.route(r, routingFields{"num_experts", "top_k_experts", "moe_intermediate_size"},
			func(int) bool { return g.Routed }, func(dense int) int { return dense }))
}

func (g *gemma4Config) addRope(s *Shape) error {
	var full, sliding rope
	if g.Rope == nil {
		full, sliding = rope{Theta: 1e6, Type: proportional, Partial: 0.25}, rope{Theta: 1e4}
	}
	return cmp.Or(
		s.addLayerRope(fullAttention, "rope_parameters."+fullAttention, g.Rope[fullAttention], full),
		s.addLayerRope(slidingAttention, "rope_parameters."+slidingAttention, g.Rope[slidingAttention], sliding))
}

func (g *gemma4Config) addLayerInputs(s *Shape, config configs) (err error) {
	if g.LayerInput == 0 {
		return nil
	}
	if err := checkSizes(size{"hidden_size_per_layer_input", g.LayerInput, maxLayerInput}); err != nil {
		return err
	}
	if g.InputVocab != s.Vocab {
		return unsupported("vocab_size_per_layer_input", g.InputVocab, "per-layer inputs for the whole vocab_size")
	}
	s.LayerInput = g.LayerInput
	s.Parts.InputScale, err = embeddingScale(config, g.LayerInput)
	return err
}

// lendCaches gives each layer without a cache that of the last layer of its kind.
func (g *gemma4Config) lendCaches(s *Shape, own []Attention) error {
	last := map[int]int{}
	for i, layer := range own {
		last[layer.Window] = i
	}
	for i := len(own); i < s.Layers; i++ {
		b := &s.Blocks[i]
		lender, found := last[b.Window]
		if !found || own[lender].KVHeads != b.KVHeads || own[lender].HeadDim != b.HeadDim {
			return fmt.Errorf("num_kv_shared_layers leaves layer %d with no earlier cache of its kind and sizes", i)
		}
		if b.Lender = lender; g.DoubleWide {
			b.Intermediate *= 2
		}
	}
	return nil
}
