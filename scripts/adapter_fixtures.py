"""Writes tiny seeded LoRA adapters for the Llama of model_fixtures.py, and what PEFT makes of them.

python scripts/adapter_fixtures.py
    rewrites internal/runtime/adapter/testdata.
"""

import json
import shutil
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from transformers import AutoModelForCausalLM

RUNTIME = Path(__file__).resolve().parent.parent / "internal/runtime"
LLAMA = RUNTIME / "cpu/testdata/llama"
FOLDER = RUNTIME / "adapter/testdata"
VERSION = 1
# The prompt ends just before a page does. The answer is one token repeated, which a logit bias can force.
PROMPT_TOKENS, ANSWER_TOKENS, ANSWER_TOKEN = 45, 6, 7

Settings = dict[str, Any]

ADAPTERS: dict[str, tuple[torch.dtype, Settings]] = {
    "all": (torch.bfloat16, {"r": 4, "lora_alpha": 8, "target_modules": "all-linear"}),
    "patterns": (
        torch.float16,
        {
            "r": 2,
            "lora_alpha": 3,
            "target_modules": r"(?!.*\.0\.mlp\.up).*\.(k|o|up|down)_proj",
            "rank_pattern": {r"1\.mlp\..*": 5, "down_proj": 17, "k_proj": 1},
            "alpha_pattern": {"^model.layers.0.self_attn.o_proj": 0.75, "down_proj": 20},
        },
    ),
    "rslora": (torch.float32, {"r": 9, "lora_alpha": 4, "use_rslora": True, "layers_to_transform": 1}),
    "ends": (torch.bfloat16, {"r": 3, "lora_alpha": 6, "target_modules": ["embed_tokens", "lm_head"]}),
}

# For these, only the modules that PEFT picks are kept, with their ranks and scales.
SELECTIONS: list[Settings] = [
    {},
    {"target_modules": "ALL-linear", "exclude_modules": ["gate_proj", "1.self_attn.q_proj", "proj"]},
    {"target_modules": "all-linear", "exclude_modules": r".*\.0\..*|v_proj"},
    {"target_modules": r"lm_head|model\.embed|.*(?P<which>up|gate)_proj"},
    {"target_modules": ["proj", "mlp.up_proj", "lm_head", "qkv_proj"]},
    {"target_modules": ["model.layers.0.mlp.up_proj", "v_proj", "embed_tokens", "lm_head"], "layers_to_transform": [1]},
    {"target_modules": ["q_proj"], "layers_to_transform": 0, "layers_pattern": "layers"},
    {"target_modules": ["q_proj"], "layers_to_transform": [1, 5], "layers_pattern": ["h", "lay.rs"]},
    {"target_modules": ["q_proj", "embed_tokens"], "layers_to_transform": []},
    {"rank_pattern": {"v_proj": 2, "1.self_attn.v_proj": 3, "proj": 4, "layers.0": 5}, "use_rslora": True},
    {"rank_pattern": {"1.self_attn.v_proj": 3, "v_proj": 2}, "alpha_pattern": {"^q_proj": 1, "x|q_proj": -2.5}},
    {"target_modules": ["embed_tokens"], "tie_word_embeddings": True},
    {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    {"target_modules": ["embed_tokens"], "ensure_weight_tying": True, "tie_word_embeddings": True},
    {"target_modules": ["lm_head", "k_proj"], "ensure_weight_tying": True, "tie_word_embeddings": True},
    {"target_modules": ["k_proj"], "ensure_weight_tying": True, "tie_word_embeddings": True},
]


def base_model() -> Any:
    model = AutoModelForCausalLM.from_pretrained(LLAMA, dtype=torch.float32)
    model.name_or_path = ""  # or this machine's path would be saved
    return model


def write_adapter(name: str, dtype: torch.dtype, settings: Settings) -> None:
    """Draws both matrices of each pair, since PEFT starts one at zero."""
    model = get_peft_model(base_model(), LoraConfig(task_type="CAUSAL_LM", **settings))
    for key, weights in model.named_parameters():
        if "lora_" in key:
            weights.normal_(0, 0.1)
    config = model.peft_config["default"]
    if isinstance(config.target_modules, set):
        config.target_modules = sorted(config.target_modules)  # a set's order changes between runs
    model.to(dtype).save_pretrained(FOLDER / name)
    (FOLDER / name / "README.md").unlink()


def answer_logprobs(model: Any, prompt: list[int]) -> list[list[float]]:
    logits = model(torch.tensor([prompt + [ANSWER_TOKEN] * (ANSWER_TOKENS - 1)])).logits[0, -ANSWER_TOKENS:]
    return logits.double().log_softmax(-1).round(decimals=4).tolist()


def selection(settings: Settings) -> Settings:
    settings = dict(settings)
    base, tied = base_model(), settings.pop("tie_word_embeddings", False)
    if tied:
        base.config.tie_word_embeddings, base.lm_head.weight = True, base.model.embed_tokens.weight
    get_peft_model(base, LoraConfig(**settings))
    pairs = {n: [m.r["default"], m.scaling["default"]] for n, m in base.named_modules() if isinstance(m, LoraLayer)}
    return {"config": {"peft_type": "LORA", **settings}, "tied": tied, "pairs": pairs}


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(1)
    torch.set_grad_enabled(False)
    shutil.rmtree(FOLDER, ignore_errors=True)
    base = base_model()
    prompt = torch.randint(base.config.vocab_size, (PROMPT_TOKENS,)).tolist()
    logprobs = {"": answer_logprobs(base, prompt)}
    for name, (dtype, settings) in ADAPTERS.items():
        write_adapter(name, dtype, settings)
        logprobs[name] = answer_logprobs(PeftModel.from_pretrained(base_model(), FOLDER / name), prompt)
    expected = {
        "version": VERSION,
        "peft": peft.__version__,
        "prompt": prompt,
        "answer": ANSWER_TOKEN,
        "logprobs": logprobs,
        "selections": [selection(settings) for settings in SELECTIONS],
    }
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
