"""Time Kerf's decode attention beside cuDNN's on a dense bf16 cache."""

from peer import HEAD_DIM, KV_HEADS, QUERY_HEADS, arguments, compare, gaussian, graph_seconds, run_kerf
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# Separate caches keep one call from finding the last one's data in L2.
CACHES = 4
ROUNDS = 4


def cudnn_microseconds(batch: int, context: int) -> float:
    """Return the time of one cuDNN call."""
    query = gaussian(batch, QUERY_HEADS, 1, HEAD_DIM)
    shape = (batch, KV_HEADS, context, HEAD_DIM)
    caches = [(gaussian(*shape), gaussian(*shape)) for _ in range(CACHES)]

    def calls() -> None:
        for keys, values in caches * ROUNDS:
            scaled_dot_product_attention(query, keys, values, enable_gqa=True)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return graph_seconds(calls) * 1e6 / (CACHES * ROUNDS)


def main() -> None:
    """Run both, and print the ratios."""
    args = arguments(__doc__, formats="f16,vq4", cases="8x32k,32x8k,128x4k")
    compare(args, run_kerf(args, "attention"), "microseconds", cudnn_microseconds)


if __name__ == "__main__":
    main()
