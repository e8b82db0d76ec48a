"""Lists the tiny models that model_fixtures.py writes: for each, its config and the form in which it is published."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import eight_bits
import torch
from torch import Tensor

VOCAB = 64
WINDOW = 19

Config = dict[str, Any]
Tensors = dict[str, Tensor]


@dataclass
class Fixture:
    architecture: str
    config: Config
    # Turns what save_pretrained wrote into the form that is published.
    publish: Callable[[Tensors], None] | None = None
    # The target_modules of a LoRA adapter for one more case.
    adapted: list[str] | str | None = None
    # The quantization_config that the checkpoint is then given.
    quantization: Config | None = None


BASE: Config = {
    "vocab_size": VOCAB,
    "hidden_size": 40,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 256,
    "rms_norm_eps": 0.01,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
THREE_LAYERS: Config = BASE | {"num_hidden_layers": 3, "num_key_value_heads": 1}
QWEN_EXPERTS: Config = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32}
GLM: Config = {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 32, "rope_theta": 500.0}
GEMMA: Config = THREE_LAYERS | {"sliding_window": WINDOW, "query_pre_attn_scalar": 40}
GEMMA4: Config = BASE | {
    "sliding_window": WINDOW,
    "global_head_dim": 128,
    "hidden_size_per_layer_input": 0,
    "vocab_size_per_layer_input": VOCAB,
    "final_logit_softcapping": 4.0,
}
SLIDING, FULL = "sliding_attention", "full_attention"
VISION: Config = {"hidden_size": 8, "intermediate_size": 8, "patch_size": 2}


def rope(kind: str, theta: float = 500.0, **fields: Any) -> Config:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **fields}}


def qwen_vl(text: Config, tied: bool) -> Config:
    vision = {"depth": 2, "num_heads": 2, "out_hidden_size": BASE["hidden_size"], "num_position_embeddings": 4}
    return {
        "text_config": text | rope("default", mrope_section=[14, 10, 8], mrope_interleaved=True),
        "vision_config": VISION | vision | {"deepstack_visual_indexes": [0, 1]},
        "tie_word_embeddings": tied,
    }


def transpose_experts(tensors: Tensors) -> None:
    hidden_axis = {"gate_up_proj": 1, "down_proj": 2}
    for name, tensor in tensors.items():
        if ".experts." in name and tensor.shape[hidden_axis[name.split(".")[-1]]] != BASE["hidden_size"]:
            tensors[name] = tensor.transpose(1, 2).contiguous()


def add_draft_layer(tensors: Tensors) -> None:
    tensors["model.layers.3.eh_proj.weight"] = torch.ones(4, 4)


def add_unused_keys(tensors: Tensors) -> None:
    tensors["model.language_model.layers.4.self_attn.k_norm.weight"] = torch.ones(128)


def soften_attention(tensors: Tensors) -> None:
    """Keeps the rounding of 8-bit activations from growing to the size of the logits."""
    for name, tensor in tensors.items():
        if name.endswith("q_norm.weight") or ".q_proj." in name:
            tensor.mul_(0.25)


def eight_bit(architecture: str, config: Config, quantization: Config, adapted: list[str] | None = None) -> Fixture:
    return Fixture(architecture, config, soften_attention, adapted, quantization)


# With an original context this short, some waves are kept, some slowed and some blended.
LLAMA3: Config = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}

FIXTURES = {
    "llama3": Fixture("LlamaForCausalLM", BASE | rope("llama3", **LLAMA3) | {"tie_word_embeddings": True}),
    "llama-linear-bias": Fixture("LlamaForCausalLM", BASE | rope("linear", factor=3.0) | {"attention_bias": True}),
    "llama-yarn": Fixture(
        "LlamaForCausalLM", BASE | rope("yarn", factor=4.0, original_max_position_embeddings=64, beta_fast=4.0)
    ),
    "mistral": Fixture("MistralForCausalLM", BASE | {"sliding_window": WINDOW}),
    "qwen2": Fixture(
        "Qwen2ForCausalLM", BASE | {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}
    ),
    "qwen3": Fixture("Qwen3ForCausalLM", BASE | rope("default")),
    "qwen3-moe": Fixture("Qwen3MoeForCausalLM", BASE | QWEN_EXPERTS | {"norm_topk_prob": True}),
    "qwen3-moe-mixed": Fixture(
        "Qwen3MoeForCausalLM",
        THREE_LAYERS | QWEN_EXPERTS | {"num_hidden_layers": 4, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
    ),
    "glm4-moe": Fixture(
        "Glm4MoeForCausalLM",
        THREE_LAYERS | GLM | {"attention_bias": True, "n_group": 4, "topk_group": 2, "routed_scaling_factor": 2.5},
        add_draft_layer,
        adapted=["q_proj", "v_proj", "o_proj"],
    ),
    "glm4-moe-qk-norm": Fixture(
        "Glm4MoeForCausalLM", BASE | GLM | {"use_qk_norm": True, "n_shared_experts": 2, "norm_topk_prob": False}
    ),
    # transformers ignores rotary_dim, which is all that the published config has.
    "minimax-m2": Fixture(
        "MiniMaxM2ForCausalLM",
        BASE
        | {"intermediate_size": 32, "num_local_experts": 8, "num_experts_per_tok": 3}
        | {"rotary_dim": 32, "partial_rotary_factor": 0.5, "rope_theta": 500.0},
    ),
    "llama-int8-dynamic": eight_bit("LlamaForCausalLM", BASE, eight_bits.w8a8("int", "channel", static=False)),
    "qwen2-int8-static": eight_bit(
        "Qwen2ForCausalLM",
        BASE,
        eight_bits.w8a8("int", "tensor", static=True, ignore=r"re:.*\.1\.mlp\.down_proj$"),
        adapted=["v_proj", "o_proj", "up_proj", "down_proj"],
    ),
    "glm4-moe-fp8-dynamic": eight_bit(
        "Glm4MoeForCausalLM",
        BASE | GLM | {"n_routed_experts": 4, "num_experts_per_tok": 2},
        eight_bits.w8a8("float", "channel", static=False),
    ),
    # transformers cannot load experts in int8.
    "qwen3-moe-fp8-static": eight_bit(
        "Qwen3MoeForCausalLM",
        BASE | QWEN_EXPERTS | {"num_experts": 4, "num_experts_per_tok": 2},
        eight_bits.w8a8("float", "tensor", static=True, ignore="re:.*mlp.gate$"),
    ),
    # transformers wants sizes that are whole blocks, or less than one.
    "minimax-m2-fp8-block": Fixture(
        "MiniMaxM2ForCausalLM",
        BASE
        | {"hidden_size": 256, "num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
        | {"intermediate_size": 128, "num_local_experts": 4, "num_experts_per_tok": 2, "rope_theta": 500.0},
        quantization=eight_bits.BLOCKS,
    ),
    "qwen3-vl": Fixture("Qwen3VLForConditionalGeneration", qwen_vl(THREE_LAYERS, tied=True)),
    "qwen3-vl-moe": Fixture(
        "Qwen3VLMoeForConditionalGeneration", qwen_vl(BASE | QWEN_EXPERTS, tied=False), transpose_experts
    ),
    "gemma2": Fixture("Gemma2ForCausalLM", GEMMA | {"attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0}),
    "gemma3": Fixture("Gemma3ForCausalLM", GEMMA | {"sliding_window_pattern": 2, "final_logit_softcapping": 4.0}),
    "gemma3-multimodal": Fixture(
        "Gemma3ForConditionalGeneration",
        {
            "text_config": GEMMA
            | {"sliding_window_pattern": 3, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
            "vision_config": VISION | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 4},
            "mm_tokens_per_image": 4,
        },
        # These names select modules of the vision tower too.
        adapted=["k_proj", "up_proj", "embed_tokens"],
    ),
    "gemma4-shared": Fixture(
        "Gemma4ForConditionalGeneration",
        {
            "text_config": GEMMA4
            | {
                "num_hidden_layers": 5,
                "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL],
                "num_kv_shared_layers": 2,
            }
            | {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 48}
            | {"use_double_wide_mlp": True, "hidden_size_per_layer_input": 24}
        },
        add_unused_keys,
        adapted=r".*language_model\..*\.(q|k|v|o|gate|up|down)_proj",
    ),
    "gemma4-moe": Fixture(
        "Gemma4ForCausalLM",
        GEMMA4
        | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "intermediate_size": 48}
        | {"enable_moe_block": True, "num_experts": 8, "top_k_experts": 3, "moe_intermediate_size": 32},
        adapted=["k_proj", "v_proj", "mlp.down_proj"],
    ),
    "gemma4-wide-heads": Fixture(
        "Gemma4ForCausalLM",
        GEMMA4
        | {"hidden_size": 24, "head_dim": 256, "global_head_dim": 512, "num_attention_heads": 2}
        | {"num_key_value_heads": 1, "attention_k_eq_v": True, "num_global_key_value_heads": 1},
    ),
}
