package model

import "slices"

func init() {
	register(architecture{name: "Qwen3MoeForCausalLM", describe: describeQwen3Moe, shape: readQwen3Moe})
}

// The mixture of experts ignores max_window_layers, which published configs set.
func describeQwen3Moe(config []byte) (*Description, error) {
	c := attentionConfig{Layers: 24, Hidden: 2048, Heads: 32, KVHeads: new(4), Context: 32768, SlidingWindow: new(4096)}
	var windows qwenWindows
	if err := decode(config, &c, &windows); err != nil {
		return nil, err
	}
	kind := fullAttention
	if windows.Used && c.SlidingWindow != nil {
		kind = slidingAttention
	}
	if err := c.refuseLayerTypesBut(kind, "Qwen3-MoE with a window in all layers or in none, as use_sliding_window says"); err != nil {
		return nil, err
	}
	c.LayerTypes = nil
	return c.describe(func(int) bool { return kind == slidingAttention })
}

type qwenExperts struct {
	// SavedCount is the name that transformers writes for Count.
	Count        int   `json:"num_experts"`
	SavedCount   *int  `json:"num_local_experts"`
	Chosen       int   `json:"num_experts_per_tok"`
	Intermediate int   `json:"moe_intermediate_size"`
	Normalized   bool  `json:"norm_topk_prob"`
	Step         int   `json:"decoder_sparse_step"`
	DenseLayers  []int `json:"mlp_only_layers"`
}

func readQwen3Moe(config configs, d *Description) (*Shape, error) {
	experts := qwenExperts{Count: 128, Chosen: 8, Intermediate: 768, Step: 1}
	s, err := qwen3Defaults(6144).readWithRope(config.text, d, ropeFamily{theta: 1e4}, &experts)
	if err != nil {
		return nil, err
	}
	return s, experts.addTo(s)
}

func (e *qwenExperts) addTo(s *Shape) error {
	if err := checkSizes(size{"decoder_sparse_step", e.Step, maxLayers}); err != nil {
		return err
	}
	r := Routing{
		Count: valueOr(e.SavedCount, e.Count), Chosen: e.Chosen, Intermediate: e.Intermediate,
		Groups: 1, GroupsChosen: 1, Normalized: e.Normalized, Scale: 1,
	}
	return s.route(r, routingFields{"num_experts", "num_experts_per_tok", "moe_intermediate_size"}, func(layer int) bool {
		return r.Count != 0 && (layer+1)%e.Step == 0 && !slices.Contains(e.DenseLayers, layer)
	}, noOwnMLP)
}
