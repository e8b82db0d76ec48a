"""Time Kerf's decode step beside transformers', on Qwen3-30B-A3B's dimensions with seeded weights.

The peer is transformers' own decoder layer, mask and static cache, in the best of several ways to run experts and
attention. They run from one CUDA graph, with and without torch.compile, but for eager experts, which wait for the
host. To save minutes, one compiled layer serves all 48, and each way compiles in a process of its own.

One more way drops the mask by hand, which transformers cannot do with a static cache. Its ratio is given apart.
"""

import argparse
import gc
import importlib
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from typing import Any

import torch
from common import names
from peer import compare, flags, gaussian, graph_seconds, run_kerf
from torch import Tensor, nn

LAYERS, HIDDEN, VOCAB = 48, 2048, 151936
HEADS, KV_HEADS, HEAD_DIM = 32, 4, 128
EXPERTS, CHOSEN, WIDTH = 128, 8, 768
UNMASKED = "unmasked"
# Each is an implementation of experts, and one of attention.
WAYS = (("grouped_mm", "sdpa"), ("batched_mm", "sdpa"), ("grouped_mm", "flex_attention"), ("grouped_mm", UNMASKED))

Way = tuple[str, str]
Turn = tuple[Tensor, Tensor]
RunLayer = Callable[[nn.Module, Tensor, Turn, Any, Any], Tensor]


def active_bytes(distinct_experts: int) -> int:
    """Return the size of the bf16 matrices that a step reads, with so many experts over all its layers."""
    shared = HIDDEN * (2 * (HEADS + KV_HEADS) * HEAD_DIM + EXPERTS)
    return 2 * (LAYERS * shared + distinct_experts * 3 * HIDDEN * WIDTH + VOCAB * HIDDEN)


def run_layer(layer: nn.Module, hidden: Tensor, turn: Turn, mask: Any, cache: Any) -> Tensor:
    """Call a layer as transformers' model does."""
    result: Tensor = layer(hidden, position_embeddings=turn, attention_mask=mask, past_key_values=cache)
    return result


compiled_layer = torch.compile(run_layer, dynamic=False, fullgraph=True)


def seeded(module: nn.Module) -> nn.Module:
    """Give a module weights like Kerf's seeded ones, directly on the GPU."""
    for parameter in module.to(torch.bfloat16).to_empty(device="cuda").requires_grad_(False).parameters():
        parameter.normal_(*((1, 0.1) if parameter.dim() == 1 else (0, HIDDEN**-0.5)))
    return module


class Peer:
    """A model that has read random prompts. Every layer takes itself for the first, and has a cache of its own."""

    def __init__(self, way: Way, batch: int, context: int, layers: int) -> None:
        from transformers import Qwen3MoeConfig, StaticCache
        from transformers.masking_utils import create_causal_mask
        from transformers.models.qwen3_moe import modeling_qwen3_moe as qwen

        torch.manual_seed(1)
        sizes: dict[str, Any] = {
            "num_hidden_layers": 1,
            "hidden_size": HIDDEN,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "head_dim": HEAD_DIM,
            "num_experts": EXPERTS,
            "num_experts_per_tok": CHOSEN,
            "moe_intermediate_size": WIDTH,
        }
        self.config = config = Qwen3MoeConfig(**sizes, norm_topk_prob=True)
        config._attn_implementation, config._experts_implementation = "sdpa", "grouped_mm"
        with torch.device("meta"):
            self.layers = [seeded(qwen.Qwen3MoeDecoderLayer(config, 0)) for _ in range(layers)]
            self.norm = seeded(qwen.Qwen3MoeRMSNorm(HIDDEN))
        self.caches: list[Any] = [StaticCache(config, max_cache_len=context + 1) for _ in self.layers]
        self.embedding, self.head = (gaussian(VOCAB, HIDDEN, scale=HIDDEN**-0.5) for _ in range(2))
        rotary = qwen.Qwen3MoeRotaryEmbedding(config).cuda()
        positions = torch.arange(context + 1, device="cuda").unsqueeze(0)
        prompts = torch.randint(VOCAB, (batch, context), device="cuda")
        self.mask: Any = None
        self.tokens = self.forward(run_layer, prompts, rotary(self.head, positions[:, :-1]))
        self.turn = rotary(self.head, positions[:, -1:])
        config._experts_implementation, attention = way
        if attention != UNMASKED:
            config._attn_implementation = attention
            self.mask = create_causal_mask(config, self.embedding[self.tokens], None, self.caches[0])

    def forward(self, run: RunLayer, tokens: Tensor, turn: Turn) -> Tensor:
        """Return the likeliest next tokens."""
        hidden = self.embedding[tokens]
        for layer, cache in zip(self.layers, self.caches, strict=True):
            hidden = run(layer, hidden, turn, self.mask, cache)
        return nn.functional.linear(self.norm(hidden[:, -1:]), self.head).argmax(dim=-1)

    def step(self, run: RunLayer) -> None:
        """Decode one token, and take it back."""
        self.forward(run, self.tokens, self.turn)
        torch._foreach_sub_([cache.layers[0].cumulative_length for cache in self.caches], 1)

    def distinct_experts(self) -> int:
        """Return how many different experts a step routes to, summed over the layers."""
        picks: list[Tensor] = []
        routers = [layer.get_submodule("mlp.gate") for layer in self.layers]
        hooks = [router.register_forward_hook(lambda _, __, result: picks.append(result[2])) for router in routers]
        self.step(run_layer)
        for hook in hooks:
            hook.remove()
        return sum(len(of_layer.unique()) for of_layer in picks)

    def plain_seconds(self) -> float:
        """Return the time of a step that is launched from the host."""
        torch.cuda.synchronize()
        start = time.perf_counter()
        self.step(run_layer)
        torch.cuda.synchronize()
        return time.perf_counter() - start


@torch.no_grad()
def prepare(way: Way, batch: int, context: int) -> None:
    """Compile on a model of one layer, and give its memory back. Any failure shows again in `measure`."""
    Peer(way, batch, context, 1).step(compiled_layer)
    gc.collect()
    torch.cuda.empty_cache()


@torch.no_grad()
def measure(way: Way, batch: int, context: int) -> dict[str, float]:
    """Return milliseconds by name. The first way also times eager experts, and counts the distinct ones."""
    peer, name = Peer(way, batch, context, LAYERS), ", ".join(way)
    figures = {f"{name}, compiled": 1e3 * graph_seconds(lambda: peer.step(compiled_layer))}
    if way[1] == "sdpa":
        figures[name] = 1e3 * graph_seconds(lambda: peer.step(run_layer))
    if way == WAYS[0]:
        figures["distinct"], peer.config._experts_implementation = peer.distinct_experts(), "eager"
        figures["eager, sdpa"] = 1e3 * min(peer.plain_seconds() for _ in range(2))
    return figures


def warm_up() -> None:
    """Import what a worker needs, which takes seconds, without touching the GPU."""
    for module in ("transformers.models.qwen3_moe.modeling_qwen3_moe", "torch._inductor.compile_fx"):
        importlib.import_module(module)


def time_peers(results: list[dict[str, Any]], workers: list[ProcessPoolExecutor]) -> None:
    """Add the peer's figures to Kerf's. All ways compile at once, and then each has the GPU to itself."""
    jobs = [(r, (way, r["batch"], r["context"]), workers.pop()) for r in results for way in WAYS]
    wait([worker.submit(prepare, *case) for _, case, worker in jobs])
    for result, case, worker in jobs:
        measured = worker.submit(measure, *case)
        if error := measured.exception():
            print(f"{case} failed: {error!r:.400}", file=sys.stderr)
            result.setdefault("failed_peers", []).append(", ".join(case[0]))
        else:
            result.setdefault("peers", {}).update(measured.result())
        worker.shutdown()
    for result in results:
        result["peer_distinct_experts"] = result["peers"].pop("distinct", 0)
        result["unmasked_milliseconds"] = result["peers"].pop(f"grouped_mm, {UNMASKED}, compiled", None)


def describe(result: dict[str, Any]) -> None:
    """Add the rate at which Kerf read its weights, and print a case's details."""
    result["active_bytes"] = active_bytes(result["distinct_experts"])
    result["gigabytes_per_second"] = result["active_bytes"] / result["milliseconds"] / 1e6
    print(
        f"{result['batch']}x{result['context']}: {result['distinct_experts'] / LAYERS:.1f} experts a layer "
        f"(peer {result['peer_distinct_experts'] / LAYERS:.1f}), read at {result['gigabytes_per_second']:.0f} GB/s"
    )
    for way, milliseconds in result["peers"].items():
        print(f"  {way:<40}{milliseconds:>9.3f} ms")
    if unmasked := result["unmasked_milliseconds"]:
        print(f"  {'with the mask dropped by hand':<40}{unmasked:>9.3f} ms ({unmasked / result['milliseconds']:.2f}x)")


def main(args: argparse.Namespace) -> None:
    """Run both, and print the ratios."""
    spawn = multiprocessing.get_context("spawn")
    workers = [ProcessPoolExecutor(1, spawn) for _ in names(args.cases) for _ in WAYS]
    for worker in workers:
        worker.submit(warm_up)  # These end while Kerf still uploads its weights.
    reports = run_kerf(args, lambda kv: ["step", "--shape=qwen3-30b-a3b", f"--kv={kv}"])
    results = [result for report in reports.values() if report for result in report["results"]]
    cases = {(result["batch"], result["context"]): result for result in results}

    def best(batch: int, context: int) -> float:
        if "peers" not in cases[batch, context]:
            time_peers(list(cases.values()), workers)
        describe(cases[batch, context])
        return float(min(cases[batch, context]["peers"].values()))

    compare(args, reports, "milliseconds", best)


if __name__ == "__main__":
    main(flags(__doc__, formats="f16", cases="1x512,32x512").parse_args())
