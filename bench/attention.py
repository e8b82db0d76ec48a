"""Time Kerf's decode attention beside cuDNN's on a dense bf16 cache.

A format may name its page tokens after a colon: --formats vq4,lut4:64,int8/vq4:32.
"""

from functools import partial

from peer import HEAD_DIM, KV_HEADS, QUERY_HEADS, compare, flags, gaussian, graph_seconds, run_kerf
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# Separate caches keep one call from finding the last one's data in L2.
CACHES = 4
ROUNDS = 4


def cudnn_microseconds(head_dim: int, batch: int, context: int) -> float:
    """Return the time of one cuDNN call."""
    query = gaussian(batch, QUERY_HEADS, 1, head_dim)
    shape = (batch, KV_HEADS, context, head_dim)
    caches = [(gaussian(*shape), gaussian(*shape)) for _ in range(CACHES)]

    def calls() -> None:
        for keys, values in caches * ROUNDS:
            scaled_dot_product_attention(query, keys, values, enable_gqa=True)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return graph_seconds(calls) * 1e6 / (CACHES * ROUNDS)


def benchmark(head_dim: int, entry: str) -> list[str]:
    """Return the arguments of `kerf bench` for one entry of --formats."""
    kv, _, page_tokens = entry.partition(":")
    return ["attention", f"--kv={kv}", f"--head-dim={head_dim}", f"--page-tokens={page_tokens or 0}"]


def main() -> None:
    """Run both, and print the ratios."""
    parser = flags(__doc__, formats="f16,vq4", cases="8x32k,32x8k,128x4k")
    parser.add_argument("--head-dim", type=int, default=HEAD_DIM, help="channels in a head")
    args = parser.parse_args()
    reports = run_kerf(args, partial(benchmark, args.head_dim))
    compare(args, reports, "microseconds", partial(cudnn_microseconds, args.head_dim))


if __name__ == "__main__":
    main()
