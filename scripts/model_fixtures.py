"""Writes a tiny seeded checkpoint for each architecture, and the logits that transformers gives for it.

python scripts/model_fixtures.py [NAME ...]
    rewrites those folders of internal/runtime/parity/testdata, or all of them and internal/runtime/cpu/testdata/llama.
"""

import copy
import json
import shutil
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import eight_bits
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import AutoConfig, DynamicCache

RUNTIME = Path(__file__).resolve().parent.parent / "internal/runtime"
FOLDER = RUNTIME / "parity/testdata"
VERSION = 1
TOKENS = 56
VOCAB = 64
WINDOW = 19
# A token's experts must stay the same when its router's input changes by this share, in every trial.
ROUTER_NOISE, ROUTER_TRIALS = 0.04, 48
BF16_RUNS, NUDGED_RUNS = 8, 64
# The case with given embeddings has an image of this many rows and columns, after so many tokens.
IMAGE_START, IMAGE_ROWS, IMAGE_COLUMNS = 7, 3, 4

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


def draw_weights(model: Any) -> None:
    """Draws weights large enough that attention is sharp, so that a wrong angle or head shows."""
    family = model.config.model_type
    offset = 1.0 if family.startswith(("gemma2", "gemma3")) else 0.0
    for name, weights in model.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            weights.uniform_(-0.2, 0.2)
        elif name.endswith("bias"):
            weights.normal_(0, 0.5)
        elif weights.ndim == 1:
            weights.uniform_(0.5 - offset, 1.5 - offset)
            if name.endswith("router.scale"):
                weights *= len(weights) ** 0.5
            # Gemma 4 does not scale its scores, and leaves that to these gains.
            if family.startswith("gemma4") and name.endswith("q_norm.weight"):
                weights /= len(weights) ** 0.5
        else:
            weights.normal_(0, 1.5 / weights.shape[-1] ** 0.5)


def write_checkpoint(fixture: Fixture, folder: Path) -> None:
    kind = getattr(transformers, fixture.architecture)
    model = kind(AutoConfig.for_model(kind.config_class.model_type, **copy.deepcopy(fixture.config)))
    draw_weights(model)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    if fixture.publish:
        tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
        fixture.publish(tensors)
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    if fixture.quantization:
        eight_bits.quantise(folder, fixture.quantization)


def load(architecture: str, folder: Path, dtype: torch.dtype) -> Any:
    """Reads a checkpoint to compute in any type, with the embedding scales that bf16 gives."""
    kind = getattr(transformers, architecture)
    model, report = kind.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", experts_implementation="eager", output_loading_info=True
    )
    if report["missing_keys"]:
        raise ValueError(f"{folder} lacks {report['missing_keys']}")
    for name, buffer in model.named_buffers():
        if name.endswith("embed_scale"):
            buffer.copy_(buffer.bfloat16())
    eight_bits.round_experts(model, folder)
    return model


class Text:
    """A case of tokens alone."""

    router_noise = ROUTER_NOISE
    start = 0

    def logits(self, model: Any, tokens: Tensor) -> Tensor:
        positions = self.start + torch.arange(len(tokens))
        logits: Tensor = model(tokens[None], position_ids=positions[None], use_cache=False).logits[0]
        return logits.float()

    def fields(self, tokens: Tensor) -> Config:
        return {"name": "text"}

    def distance(self, model: Any, tokens: Tensor, logits: Tensor) -> float:
        return round(float((self.logits(model, tokens) - logits).abs().max()), 4)

    def error(self, rounded: Any, tokens: Tensor, logits: Tensor) -> float:
        """Returns the worst of several runs. RoPE sees only distances, so another start changes only the rounding."""
        runs = [copy.copy(self) for _ in range(BF16_RUNS)]
        for start, run in enumerate(runs):
            run.start = start
        return max(run.distance(rounded, tokens, logits) for run in runs)


class HalfCache(DynamicCache):
    def update(self, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        return super().update(keys.half().to(keys.dtype), values.half().to(values.dtype), *args, **kwargs)


class EightBitText(Text):
    """Text for 8-bit activations, which the least change tips over to the next level. So it has Kerf's f16 cache."""

    # FP8 has three bits of fraction, and several roundings come before a router.
    router_noise = 0.2

    def logits(self, model: Any, tokens: Tensor) -> Tensor:
        logits: Tensor = model(tokens[None], past_key_values=HalfCache()).logits[0]
        return logits.float()

    def error(self, rounded: Any, tokens: Tensor, logits: Tensor) -> float:
        """Returns the worst of many runs, whose embeddings differ in their last place."""

        def nudge(_module: Any, _inputs: Any, x: Tensor) -> Tensor:
            return (x * (1 + torch.finfo(x.dtype).eps * (2 * torch.rand(x.shape) - 1))).to(x.dtype)

        with rounded.get_input_embeddings().register_forward_hook(nudge):
            return max(self.distance(rounded, tokens, logits) for _ in range(NUDGED_RUNS))

    def fields(self, tokens: Tensor) -> Config:
        return {"name": "text", "tips": True}


class Image(Text):
    """A case with an image's embeddings, places and features. A patch's token picks its values."""

    def __init__(self, model: Any) -> None:
        layers = 1 + len(model.config.vision_config.deepstack_visual_indexes)
        self.values = torch.randn(layers, VOCAB, model.config.text_config.hidden_size).bfloat16().float()
        grid = [[0, row, column] for row in range(IMAGE_ROWS) for column in range(IMAGE_COLUMNS)]
        self.patches = slice(IMAGE_START, IMAGE_START + len(grid))
        self.places = torch.arange(TOKENS)[:, None].repeat(1, 3)
        self.places[self.patches] = IMAGE_START + torch.tensor(grid)
        self.places[self.patches.stop :] += max(IMAGE_ROWS, IMAGE_COLUMNS) - len(grid)

    def logits(self, model: Any, tokens: Tensor) -> Tensor:
        embeddings, mask = model.get_input_embeddings()(tokens), torch.zeros(TOKENS, dtype=torch.bool)
        given = self.values[:, tokens[self.patches]].to(embeddings.dtype)
        embeddings[self.patches], mask[self.patches] = given[0], True
        hidden = model.model.language_model(
            inputs_embeds=embeddings[None],
            position_ids=self.start + self.places.T[:, None],
            visual_pos_masks=mask[None],
            deepstack_visual_embeds=list(given[1:]),
            use_cache=False,
        ).last_hidden_state
        logits: Tensor = model.lm_head(hidden[0])
        return logits.float()

    def fields(self, tokens: Tensor) -> Config:
        given: list[Config] = [{"place": place} for place in self.places.tolist()]
        for entry, token in zip(given[self.patches], tokens[self.patches], strict=True):
            entry["embedding"], *entry["features"] = self.values[:, token].tolist()
        return {"name": "image", "given": given}


def near_ties(model: Any, case: Text, tokens: Tensor) -> Tensor:
    """Returns for each token whether rounding could change its experts in any layer."""
    close = torch.zeros(len(tokens), dtype=torch.bool)

    def shake(router: Any, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].reshape(len(tokens), -1)
        noise = torch.randn(ROUTER_TRIALS, *rows.shape, generator=torch.Generator().manual_seed(1))
        picked = router.forward((rows * (1 + case.router_noise * noise)).flatten(0, 1), *inputs[1:])[2]
        changed = picked.sort().values.unflatten(0, (ROUTER_TRIALS, -1)) != outputs[2].sort().values
        close.logical_or_(changed.any(-1).any(0))

    hooks = [m.register_forward_hook(shake) for m in model.modules() if type(m).__name__.endswith("Router")]
    case.logits(model, tokens)
    for hook in hooks:
        hook.remove()
    return close


def draw_tokens(model: Any, case: Text) -> Tensor:
    tokens = torch.randint(VOCAB, (TOKENS,))
    while (close := near_ties(model, case, tokens)).any():
        tokens[close] = torch.randint(VOCAB, (int(close.sum()),))
    return tokens


def write_adapter(fixture: Fixture, folder: Path) -> None:
    """Draws both matrices of each pair, since PEFT starts one at zero."""
    base = load(fixture.architecture, folder, torch.float32)
    base.name_or_path = ""  # or this machine's path would be saved
    model: Any = get_peft_model(
        base, LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=3, target_modules=fixture.adapted)
    )
    for name, weights in model.named_parameters():
        if "lora_" in name:
            weights.normal_(0, 0.15)
    model.peft_config["default"].target_modules = fixture.adapted  # a set's order changes between runs
    model.to(torch.bfloat16).save_pretrained(folder / "adapter", save_embedding_layers=False)
    (folder / "adapter/README.md").unlink()


def expectation(case: Text, exact: Any, rounded: Any) -> Config:
    tokens = draw_tokens(exact, case)
    logits = case.logits(exact, tokens)
    error = case.error(rounded, tokens, logits)
    rows = logits.double().round(decimals=4).tolist()
    return case.fields(tokens) | {"tokens": tokens.tolist(), "bf16_error": error, "logits": rows}


def write_expectations(fixture: Fixture, folder: Path) -> None:
    models = [load(fixture.architecture, folder, dtype) for dtype in (torch.float32, torch.bfloat16)]
    text = EightBitText() if eight_bits.activation_rules(folder) else Text()
    kinds = [text, Image(models[0])] if fixture.architecture.startswith("Qwen3VL") else [text]
    cases = [expectation(case, *models) for case in kinds]
    if fixture.adapted:
        write_adapter(fixture, folder)
        adapted = [PeftModel.from_pretrained(model, folder / "adapter") for model in models]
        cases.append(expectation(text, *adapted) | {"name": "adapter", "adapter": "adapter"})
    write_json(folder, {"cases": cases})


def write_json(folder: Path, fields: Config) -> None:
    expected = {"version": VERSION, "transformers": transformers.__version__} | fields
    (folder / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def write_long_llama() -> None:
    """Writes the Llama that adapters are tested on, with log-probabilities around the ends of pages and far on."""
    folder, lengths = RUNTIME / "cpu/testdata/llama", [1, 2, 15, 16, 17, 33, 64, 100, 177, 256, 257, 300]
    config = (
        BASE | rope("llama3", 5000.0, **LLAMA3) | {"vocab_size": 96, "hidden_size": 64, "max_position_embeddings": 512}
    )
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **config))
    draw_weights(model)
    model.to(torch.bfloat16).save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokens = torch.randint(config["vocab_size"], (lengths[-1],))
    logprobs = model(tokens[None]).logits[0].double().log_softmax(-1)
    after = [{"length": n, "logprobs": logprobs[n - 1].round(decimals=5).tolist()} for n in lengths]
    write_json(folder, {"tokens": tokens.tolist(), "after": after})


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    for name in sys.argv[1:] or FIXTURES:
        torch.manual_seed(zlib.crc32(name.encode()))
        write_checkpoint(FIXTURES[name], FOLDER / name)
        write_expectations(FIXTURES[name], FOLDER / name)
    if not sys.argv[1:]:
        write_long_llama()


if __name__ == "__main__":
    main()
