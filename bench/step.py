"""Time Kerf's decode step beside PyTorch's, on a model's dimensions with seeded weights.

The peer has bf16 weights. It uses cuBLAS, cuDNN attention on a dense bf16 cache,
torch.compile for the small operations, and one CUDA graph.
"""

from dataclasses import dataclass
from functools import partial

import torch
from common import names
from peer import compare, flags, gaussian, graph_seconds, run_kerf
from shapes import HEAD_DIM, KV_HEADS, SHAPES, Shape
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import linear, rms_norm, scaled_dot_product_attention, silu


def weights(outputs: int, inputs: int) -> Tensor:
    """Return a matrix that keeps activations at about unit size."""
    return gaussian(outputs, inputs, scale=inputs**-0.5)


@dataclass
class Layer:
    """One decoder layer, with its projections joined as a serving engine joins them."""

    keys: Tensor
    values: Tensor
    qkv: Tensor
    output: Tensor
    gate_up: Tensor
    down: Tensor


def new_layer(shape: Shape, batch: int, context: int) -> Layer:
    """Return a layer with a full cache."""
    return Layer(
        keys=gaussian(batch, KV_HEADS, context, HEAD_DIM),
        values=gaussian(batch, KV_HEADS, context, HEAD_DIM),
        qkv=weights((shape.heads + 2 * KV_HEADS) * HEAD_DIM, shape.hidden),
        output=weights(shape.hidden, shape.heads * HEAD_DIM),
        gate_up=weights(2 * shape.intermediate, shape.hidden),
        down=weights(shape.hidden, shape.intermediate),
    )


def _join_and_norm(residual: Tensor, update: Tensor, gain: Tensor) -> tuple[Tensor, Tensor]:
    total = residual + update
    return total, rms_norm(total, gain.shape, gain)


def _split_and_turn(qkv: Tensor, cos: Tensor, sin: Tensor, gains: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    heads = qkv.unflatten(1, (-1, HEAD_DIM))
    turning = heads[:, :-KV_HEADS]
    if gains is not None:
        turning = rms_norm(turning, (HEAD_DIM,)) * gains
    first, second = turning.chunk(2, dim=-1)
    turned = torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
    return turned[:, :-KV_HEADS].unsqueeze(2).contiguous(), turned[:, -KV_HEADS:], heads[:, -KV_HEADS:]


def _gated(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, dim=-1)
    return silu(gate) * up


join_and_norm = torch.compile(_join_and_norm, dynamic=False)
split_and_turn = torch.compile(_split_and_turn, dynamic=False)
gated = torch.compile(_gated, dynamic=False)


def torch_milliseconds(shape: Shape, batch: int, context: int) -> float:
    """Return the time of one step."""
    torch.compiler.reset()  # Past a few sizes, a compiled function would fall back to slow eager code.
    layers = [new_layer(shape, batch, context) for _ in range(shape.layers)]
    head, gain = weights(shape.vocab, shape.hidden), gaussian(shape.hidden)
    angles = gaussian(HEAD_DIM // 2)
    cos, sin = angles.cos(), angles.sin()
    head_gains = gaussian(shape.heads + KV_HEADS, HEAD_DIM) if shape.head_norms else None
    embedded, nothing = gaussian(batch, shape.hidden), gaussian(batch, shape.hidden, scale=0)

    def step() -> Tensor:
        residual, update = embedded, nothing
        for layer in layers:
            residual, normed = join_and_norm(residual, update, gain)
            qkv = linear(normed, layer.qkv)
            queries, layer.keys[:, :, -1], layer.values[:, :, -1] = split_and_turn(qkv, cos, sin, head_gains)
            attended = scaled_dot_product_attention(queries, layer.keys, layer.values, enable_gqa=True)
            residual, normed = join_and_norm(residual, linear(attended.flatten(1), layer.output), gain)
            update = linear(gated(linear(normed, layer.gate_up)), layer.down)
        return linear(join_and_norm(residual, update, gain)[1], head).argmax(dim=-1)

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return graph_seconds(step) * 1e3


def benchmark(shape: str, entry: str) -> list[str]:
    """Return the arguments of `kerf bench` for a cache format and a weight format."""
    kv, _, weight_format = entry.rpartition(" ")
    return ["step", f"--shape={shape}", f"--kv={kv}", f"--weights={weight_format}"]


def main() -> None:
    """Run both, and print the ratios."""
    parser = flags(__doc__, formats="f16,vq4", cases="1x512,32x8k")
    parser.add_argument("--shape", choices=SHAPES, default="llama-3.1-8b", help="the model's dimensions")
    parser.add_argument("--weights", default="bf16", help="Kerf's weight formats, separated by commas")
    args = parser.parse_args()
    entries = [f"{kv} {weight_format}" for weight_format in names(args.weights) for kv in names(args.formats)]
    reports = run_kerf(args, partial(benchmark, args.shape), entries)
    for entry, report in reports.items():
        if report:
            report["weights"] = entry.rpartition(" ")[2]
    compare(args, reports, "milliseconds", partial(torch_milliseconds, SHAPES[args.shape]))


if __name__ == "__main__":
    main()
