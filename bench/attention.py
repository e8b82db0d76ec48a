"""Time Kerf's decode attention beside cuDNN's on a dense bf16 cache.

A format may name its page tokens after a colon: --formats vq4,lut4:64,int8/vq4:32.
With --ragged 1x128k+63x1k, that batch is timed beside its own tokens spread evenly, in place of cuDNN.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from common import names
from peer import Report, compare, flags, gaussian, graph_seconds, run_kerf, save
from shapes import HEAD_DIM, KV_HEADS, QUERY_HEADS
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# Separate caches keep one call from finding the last one's data in L2.
CACHES = 4
ROUNDS = 4


def cudnn_microseconds(heads: int, head_dim: int, batch: int, context: int) -> float:
    """Return the time of one cuDNN call."""
    query = gaussian(batch, heads, 1, head_dim)
    shape = (batch, KV_HEADS, context, head_dim)
    caches = [(gaussian(*shape), gaussian(*shape)) for _ in range(CACHES)]

    def calls() -> None:
        for keys, values in caches * ROUNDS:
            scaled_dot_product_attention(query, keys, values, enable_gqa=True)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return graph_seconds(calls) * 1e6 / (CACHES * ROUNDS)


def benchmark(heads: int, head_dim: int, entry: str) -> list[str]:
    """Return the arguments of `kerf bench` for one entry of --formats."""
    kv, _, page_tokens = entry.partition(":")
    shape = [f"--heads={heads}", f"--head-dim={head_dim}", f"--page-tokens={page_tokens or 0}"]
    return ["attention", f"--kv={kv}", *shape]


def compare_ragged(args: argparse.Namespace, arguments: Callable[[str], list[str]]) -> None:
    """Time a ragged batch and the even one, print and save their ratio, and then fail if a format did."""
    reports: dict[str, Report] = {}
    failed = []

    def run(kv: str, case: str) -> Report | None:
        return run_kerf(argparse.Namespace(**{**vars(args), "formats": kv, "cases": case}), arguments)[kv]

    for kv in names(args.formats):
        report = run(kv, args.ragged)
        even = report and run(kv, "{batch}x{context}".format(**report["results"][0]))
        if not report or not even:
            failed.append(kv)
            continue
        ragged, time = report["results"][0], even["results"][0]["microseconds"]
        ragged["even_microseconds"], ragged["ratio_to_even"] = time, ragged["microseconds"] / time
        print(f"{kv}: {ragged['microseconds']:.1f} µs ragged, {time:.1f} µs even: {ragged['ratio_to_even']:.2f}x")
        reports[kv] = report
    if reports:
        save(args.output, reports, failed)
    if failed:
        sys.exit(f"kerf bench failed for {', '.join(failed)}")


def main() -> None:
    """Run both, and print the ratios."""
    parser = flags(__doc__, formats="f16,vq4", cases="8x32k,32x8k,128x4k")
    parser.add_argument("--head-dim", type=int, default=HEAD_DIM, help="channels in a head")
    parser.add_argument("--heads", type=int, default=QUERY_HEADS, help="query heads")
    parser.add_argument("--ragged", help="one batch such as 1x128k+63x1k, to time in place of --cases")
    args = parser.parse_args()
    if "+" in args.cases or "," in (args.ragged or ""):
        parser.error("cuDNN's dense cache has one length; give ragged batches one at a time, with --ragged")
    arguments = partial(benchmark, args.heads, args.head_dim)
    if args.ragged:
        compare_ragged(args, arguments)
    else:
        compare(args, run_kerf(args, arguments), "microseconds", partial(cudnn_microseconds, args.heads, args.head_dim))


if __name__ == "__main__":
    main()
