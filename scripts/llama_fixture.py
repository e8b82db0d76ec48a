"""Writes a tiny seeded Llama checkpoint, and the log-probabilities that transformers gives for it.

python scripts/llama_fixture.py
    rewrites internal/runtime/cpu/testdata/llama.
"""

import json
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM

FOLDER = Path(__file__).resolve().parent.parent / "internal/runtime/cpu/testdata/llama"
VERSION = 1
TOKENS = 300
# Every token's log-probability is kept after this many tokens: around the ends of pages, and far on.
LENGTHS = [1, 2, 15, 16, 17, 33, 64, 100, 177, 256, 257, TOKENS]

CONFIG: dict[str, Any] = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    # Not hidden_size / num_attention_heads, which is only the default.
    "head_dim": 64,
    "max_position_embeddings": 512,
    "rms_norm_eps": 0.01,
    "tie_word_embeddings": False,
    # With this short an original context, some waves are kept, some slowed and some blended.
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 5000.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    },
}


def write_checkpoint() -> None:
    """Draws weights large enough that attention is sharp, so that a wrong angle or head shows."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **CONFIG))
    for name, weights in model.named_parameters():
        if "norm" in name:
            weights.uniform_(0.5, 1.5)
        else:
            weights.normal_(0, 1.5 / weights.shape[1] ** 0.5)
    model.to(torch.bfloat16).save_pretrained(FOLDER)


def write_expectations() -> None:
    model = AutoModelForCausalLM.from_pretrained(FOLDER, dtype=torch.float32)
    tokens = torch.randint(CONFIG["vocab_size"], (TOKENS,))
    logprobs = model(tokens[None]).logits[0].double().log_softmax(-1)
    expected = {
        "version": VERSION,
        "transformers": transformers.__version__,
        "tokens": tokens.tolist(),
        "after": [{"length": n, "logprobs": logprobs[n - 1].round(decimals=5).tolist()} for n in LENGTHS],
    }
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n")


def main() -> None:
    torch.manual_seed(1)
    with torch.no_grad():
        write_checkpoint()
        write_expectations()


if __name__ == "__main__":
    main()
