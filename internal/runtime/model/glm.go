package model

import "fmt"

func init() {
	register(architecture{name: "Glm4MoeForCausalLM", shape: readGLM, describe: withoutWindows(func() attentionConfig {
		return attentionConfig{Layers: 46, Hidden: 4096, Heads: 96, KVHeads: new(8), Context: 131072}
	})})
}

type glmConfig struct {
	HeadNorm     bool    `json:"use_qk_norm"`
	Count        int     `json:"n_routed_experts"`
	Chosen       int     `json:"num_experts_per_tok"`
	Intermediate int     `json:"moe_intermediate_size"`
	Shared       int     `json:"n_shared_experts"`
	Groups       int     `json:"n_group"`
	GroupsChosen int     `json:"topk_group"`
	Normalized   bool    `json:"norm_topk_prob"`
	Scale        float32 `json:"routed_scaling_factor"`
	DenseLayers  int     `json:"first_k_dense_replace"`
	// SavedDrafts is the name that transformers writes for Drafts.
	Drafts      int  `json:"num_nextn_predict_layers"`
	SavedDrafts *int `json:"num_mtp_layers"`
}

func readGLM(config configs, d *Description) (*Shape, error) {
	c := decoderConfig{Intermediate: 10944, Vocab: 151552, NormEps: 1e-5}
	g := glmConfig{Count: 128, Chosen: 8, Intermediate: 1408, Shared: 1, Groups: 1, GroupsChosen: 1, Normalized: true, Scale: 1, DenseLayers: 1, Drafts: 1}
	if err := decode(config.text, &g); err != nil {
		return nil, err
	}
	if g.HeadNorm {
		c.headNorm = EachHead
	}
	s, err := c.readWithRope(config.text, d, ropeFamily{theta: 1e4, partial: 0.5})
	if err != nil {
		return nil, err
	}
	if most := maxIntermediate / max(g.Intermediate, 1); g.Shared < 0 || g.Shared > max(most, 1) {
		return nil, fmt.Errorf("n_shared_experts is %d; it must be from 0 to %d", g.Shared, most)
	}
	s.Parts = Parts{QKVBias: c.AttentionBias, RouterBias: true, DraftLayers: valueOr(g.SavedDrafts, g.Drafts)}
	r := Routing{
		Count: g.Count, Chosen: g.Chosen, Intermediate: g.Intermediate, Sigmoid: true,
		Groups: g.Groups, GroupsChosen: g.GroupsChosen, Normalized: g.Normalized, Scale: g.Scale,
	}
	return s, s.route(r, routingFields{"n_routed_experts", "num_experts_per_tok", "moe_intermediate_size"},
		func(layer int) bool { return layer >= g.DenseLayers }, func(int) int { return g.Shared * g.Intermediate })
}
