"""Time Kerf's prefill attention beside cuDNN's causal attention on dense bf16 tensors.

Kerf's time also has RoPE, the writing of the pages and their encoding, which the peer does not do.
"""

from functools import partial

from peer import compare, flags, gaussian, graph_seconds, run_kerf
from shapes import HEAD_DIM, KV_HEADS, QUERY_HEADS
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# As many as `kerf bench prefill` runs in one measurement.
LAYERS = 4


def cudnn_microseconds(head_dim: int, batch: int, context: int) -> float:
    """Return the time of one cuDNN call."""
    queries = gaussian(batch, QUERY_HEADS, context, head_dim)
    shape = (batch, KV_HEADS, context, head_dim)
    layers = [(gaussian(*shape), gaussian(*shape)) for _ in range(LAYERS)]

    def calls() -> None:
        for keys, values in layers:
            scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return graph_seconds(calls) * 1e6 / LAYERS


def main() -> None:
    """Run both, and print the ratios."""
    parser = flags(__doc__, formats="f16,vq4", cases="1x2k,1x8k")
    parser.add_argument("--head-dim", type=int, default=HEAD_DIM, help="channels in a head")
    args = parser.parse_args()
    reports = run_kerf(args, lambda kv: ["prefill", f"--kv={kv}", f"--head-dim={args.head_dim}"])
    compare(args, reports, "microseconds", partial(cudnn_microseconds, args.head_dim))


if __name__ == "__main__":
    main()
