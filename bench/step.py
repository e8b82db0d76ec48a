"""Time Kerf's decode step beside PyTorch's, on the Llama-3.1-8B shape with seeded weights.

The peer uses cuBLAS, cuDNN attention on a dense bf16 cache, torch.compile for the
small operations, and one CUDA graph.
"""

from dataclasses import dataclass, field

import torch
from peer import HEAD_DIM, KV_HEADS, QUERY_HEADS, compare, flags, gaussian, graph_seconds, run_kerf
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu

LAYERS, HIDDEN, INTERMEDIATE, VOCAB = 32, 4096, 14336, 128256


def weights(outputs: int, inputs: int) -> Tensor:
    """Return a matrix that keeps activations at about unit size."""
    return gaussian(outputs, inputs, scale=inputs**-0.5)


@dataclass
class Layer:
    """One decoder layer, with its projections joined as a serving engine joins them."""

    keys: Tensor
    values: Tensor
    qkv: Tensor = field(default_factory=lambda: weights((QUERY_HEADS + 2 * KV_HEADS) * HEAD_DIM, HIDDEN))
    output: Tensor = field(default_factory=lambda: weights(HIDDEN, QUERY_HEADS * HEAD_DIM))
    gate_up: Tensor = field(default_factory=lambda: weights(2 * INTERMEDIATE, HIDDEN))
    down: Tensor = field(default_factory=lambda: weights(HIDDEN, INTERMEDIATE))


def _join_and_norm(residual: Tensor, update: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    total = residual + update
    return total, rms_norm(total, (HIDDEN,), gain)


def _split_and_turn(qkv: Tensor, angles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    turning, values = qkv.unflatten(1, (-1, HEAD_DIM)).split([QUERY_HEADS + KV_HEADS, KV_HEADS], dim=1)
    partners = torch.cat([-turning[..., HEAD_DIM // 2 :], turning[..., : HEAD_DIM // 2]], dim=-1)
    queries, keys = (turning * angles.cos() + partners * angles.sin()).split([QUERY_HEADS, KV_HEADS], dim=1)
    return queries.unsqueeze(2).contiguous(), keys, values


def _gated(gate_up: Tensor) -> Tensor:
    return silu(gate_up[:, :INTERMEDIATE]) * gate_up[:, INTERMEDIATE:]


join_and_norm = torch.compile(_join_and_norm, dynamic=False)
split_and_turn = torch.compile(_split_and_turn, dynamic=False)
gated = torch.compile(_gated, dynamic=False)


def torch_milliseconds(batch: int, context: int) -> float:
    """Return the time of one step."""
    cache = (batch, KV_HEADS, context, HEAD_DIM)
    layers = [Layer(gaussian(*cache), gaussian(*cache)) for _ in range(LAYERS)]
    head, gain, angles = weights(VOCAB, HIDDEN), gaussian(HIDDEN), gaussian(HEAD_DIM)
    embedded, nothing = gaussian(batch, HIDDEN), gaussian(batch, HIDDEN, scale=0)

    def step() -> Tensor:
        residual, update = embedded, nothing
        for layer in layers:
            residual, normed = join_and_norm(residual, update, gain)
            queries, layer.keys[:, :, -1], layer.values[:, :, -1] = split_and_turn(linear(normed, layer.qkv), angles)
            attended = scaled_dot_product_attention(queries, layer.keys, layer.values, enable_gqa=True)
            residual, normed = join_and_norm(residual, linear(attended.flatten(1), layer.output), gain)
            update = linear(gated(linear(normed, layer.gate_up)), layer.down)
        return linear(join_and_norm(residual, update, gain)[1], head).argmax(dim=-1)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return graph_seconds(step) * 1e3


def main() -> None:
    """Run both, and print the ratios."""
    args = flags(__doc__, formats="f16,vq4", cases="1x512,32x8k").parse_args()
    compare(args, run_kerf(args, lambda kv: ["step", f"--kv={kv}"]), "milliseconds", torch_milliseconds)


if __name__ == "__main__":
    main()
