package model

import (
	"fmt"
	"slices"
)

func init() {
	register(architecture{name: "MiniMaxM2ForCausalLM", shape: readMiniMax,
		describe: withoutWindows(func() attentionConfig {
			return attentionConfig{Layers: 62, Hidden: 3072, Heads: 48, KVHeads: new(8), HeadDim: new(128), Context: 196608}
		}),
		names: naming{
			router: "block_sparse_moe.gate.weight", routerBias: "block_sparse_moe.e_score_correction_bias",
			experts: "block_sparse_moe.experts", expertMatrices: [3]string{"w1", "w3", "w2"},
			aliases: [2]string{".block_sparse_moe.", ".mlp."},
		}})
}

type miniMaxConfig struct {
	Count  int `json:"num_local_experts"`
	Chosen int `json:"num_experts_per_tok"`
	// Published configs state the rest, for which transformers has one behaviour.
	Scoring      string `json:"scoring_func"`
	HeadNorm     bool   `json:"use_qk_norm"`
	HeadNormKind string `json:"qk_norm_type"`
	RouterBias   bool   `json:"use_routing_bias"`
	Shared       int    `json:"shared_intermediate_size"`
	Attention    []int  `json:"attn_type_list"`
}

func readMiniMax(config configs, d *Description) (*Shape, error) {
	c := decoderConfig{Intermediate: 1536, Vocab: 200064, NormEps: 1e-6, headNorm: AllHeads}
	m := miniMaxConfig{Count: 256, Chosen: 8, Scoring: "sigmoid", HeadNorm: true, HeadNormKind: "per_layer", RouterBias: true}
	s, err := c.readWithRope(config.text, d, ropeFamily{theta: 5e6, partial: 1}, &m)
	if err != nil {
		return nil, err
	}
	if err := m.check(); err != nil {
		return nil, err
	}
	s.Parts = Parts{RouterBias: true}
	r := Routing{Count: m.Count, Chosen: m.Chosen, Intermediate: c.Intermediate, Sigmoid: true, Groups: 1, GroupsChosen: 1, Normalized: true, Scale: 1}
	return s, s.route(r, routingFields{"num_local_experts", "num_experts_per_tok", "intermediate_size"}, func(int) bool { return true }, noOwnMLP)
}

func (m *miniMaxConfig) check() error {
	const headNorm = "MiniMax with one norm over all heads"
	switch other := slices.IndexFunc(m.Attention, func(kind int) bool { return kind != 1 }); {
	case m.Scoring != "sigmoid":
		return unsupported("scoring_func", fmt.Sprintf("%q", m.Scoring), "MiniMax with sigmoid scores")
	case !m.HeadNorm:
		return unsupported("use_qk_norm", false, headNorm)
	case m.HeadNormKind != "per_layer":
		return unsupported("qk_norm_type", fmt.Sprintf("%q", m.HeadNormKind), headNorm)
	case !m.RouterBias:
		return unsupported("use_routing_bias", false, "MiniMax with a bias on its router")
	case m.Shared != 0:
		return unsupported("shared_intermediate_size", m.Shared, "MiniMax without shared experts")
	case other >= 0:
		return unsupported(fmt.Sprintf("attn_type_list[%d]", other), m.Attention[other], "softmax attention, which is 1")
	}
	return nil
}
