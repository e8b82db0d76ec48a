"""Time transformers' generate, and take its peak memory, with Kerf's cache and with the stock ones.

The model has the dimensions of Llama 3.1 8B and seeded weights. A cache is "dynamic", "static" or one of Kerf's
formats, which ":compiled" gives a max_length. Each runs twice, and the second run counts.
"""

import argparse
import statistics
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import transformers
from common import names, new_parser, write_json
from peer import Report, sizes
from shapes import HEAD_DIM, KV_HEADS, QUERY_HEADS

from kerf.hf import CompressedCache

VOCABULARY = 128256


class Clock:
    """A streamer that notes when the prompt and each token arrive, and the peak memory up to the first token."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.prefill_peak = 0

    def put(self, _: torch.Tensor) -> None:
        """Take tokens, which the host has waited for."""
        self.times.append(time.perf_counter())
        if len(self.times) <= 2:
            self.prefill_peak = torch.cuda.max_memory_allocated()
            torch.cuda.reset_peak_memory_stats()

    def end(self) -> None:
        """Do nothing."""


def make_model(layers: int) -> Any:
    """Return the model, on the GPU."""
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=QUERY_HEADS * HEAD_DIM,
        intermediate_size=14336,
        num_hidden_layers=layers,
        num_attention_heads=QUERY_HEADS,
        num_key_value_heads=KV_HEADS,
        max_position_embeddings=1 << 17,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def make_cache(model: Any, name: str, kernels: Path, length: int) -> Any:
    """Return an empty cache, and give the model its attention."""
    model.set_attn_implementation("sdpa")
    if name == "dynamic":
        return transformers.DynamicCache(config=model.config)
    if name == "static":
        return transformers.StaticCache(model.config, length)
    kv, _, compiled = name.partition(":")
    return CompressedCache(model, kernels, kv, max_length=length if compiled else None)


def measure(model: Any, name: str, ids: torch.Tensor, args: argparse.Namespace) -> Report:
    """Return the figures of one cache. Memory is what PyTorch has allocated beyond the weights."""
    weights, cache = sum(parameter.nbytes for parameter in model.parameters()), None
    for _ in range(2):
        if cache is not None and cache.is_compileable:
            cache.reset()
        else:
            cache = make_cache(model, name, args.kernels, ids.shape[1] + args.tokens)
        clock, mask = Clock(), torch.ones_like(ids)
        model.generate(ids, attention_mask=mask, past_key_values=cache, max_new_tokens=args.tokens, streamer=clock)
    first, *steps = (end - start for start, end in pairwise(clock.times))
    return {
        "first_token_seconds": first,
        "step_milliseconds": 1e3 * statistics.median(steps),
        "tokens_per_second": len(ids) * len(steps) / sum(steps),
        "prefill_peak_gib": (clock.prefill_peak - weights) / 2**30,
        "decode_peak_gib": (torch.cuda.max_memory_allocated() - weights) / 2**30,
    }


def main() -> None:
    """Run each cache on each case, and print a line for each."""
    parser = new_parser(__doc__)
    parser.add_argument("--kernels", type=Path, default="generated", help="a folder from kerfc build")
    parser.add_argument("--caches", default="dynamic,vq4", help="separated by commas")
    parser.add_argument("--cases", type=sizes, default="8x8k,16x8k", help="sequences x prompt tokens")
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=33, help="to generate for each sequence, at least 2")
    parser.add_argument("--output", type=Path, help="a file for the figures, as JSON")
    args = parser.parse_args()

    model = make_model(args.layers)
    results: list[Report] = []
    versions = {"torch": torch.__version__, "transformers": transformers.__version__}
    header = {
        "version": 1,
        "device": torch.cuda.get_device_name(),
        **versions,
        "layers": args.layers,
        "tokens": args.tokens,
    }
    for batch, context in args.cases:
        ids = torch.randint(VOCABULARY, (batch, context), device="cuda")
        for name in names(args.caches):
            figures = measure(model, name, ids, args)
            print(f"{batch}x{context} {name:14}", *(f"{key} {value:.3f}" for key, value in figures.items()), flush=True)
            results.append({"batch": batch, "context": context, "cache": name, **figures})
            write_json(args.output, {**header, "results": results})
            # A compiled step holds on to its cache.
            torch.compiler.reset()


if __name__ == "__main__":
    main()
