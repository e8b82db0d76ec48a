"""Time the four matmuls of one layer beside cuBLAS's in bf16, on a model's dimensions with seeded weights.

Kerf's times include the norms, the gate and the residual sums that its matmuls do. The peer's leave them out.
"""

import math
from functools import partial

from common import names
from peer import common_flags, compare, gaussian, graph_seconds, run_kerf
from shapes import HEAD_DIM, KV_HEADS, SHAPES, Shape
from torch.nn.functional import linear

# As in `kerf bench matmul`: so many bytes are read before any is read again, and a graph has at least so many layers.
CYCLE_BYTES = 1 << 30
LAYERS = 16


def cublas_microseconds(shape: Shape, rows: int) -> float:
    """Return the time of one layer's products."""
    sizes = [
        ((shape.heads + 2 * KV_HEADS) * HEAD_DIM, shape.hidden),
        (shape.hidden, shape.heads * HEAD_DIM),
        (2 * shape.intermediate, shape.hidden),
        (shape.hidden, shape.intermediate),
    ]
    count = math.ceil(CYCLE_BYTES / sum(2 * outputs * inputs for outputs, inputs in sizes))
    copies = [[gaussian(*size, scale=shape.hidden**-0.5) for size in sizes] for _ in range(count)]
    activations = [gaussian(rows, inputs) for _, inputs in sizes]
    layers = max(LAYERS, count)

    def products() -> None:
        for layer in range(layers):
            for x, weights in zip(activations, copies[layer % count], strict=True):
                linear(x, weights)

    return graph_seconds(products) * 1e6 / layers


def benchmark(shape: str, rows: str, weights: str) -> list[str]:
    """Return the arguments of `kerf bench` for one weight format."""
    return ["matmul", f"--shape={shape}", f"--rows={','.join(names(rows))}", f"--weights={weights}"]


def main() -> None:
    """Run both, and print the ratios."""
    parser = common_flags(__doc__)
    parser.add_argument("--shape", choices=SHAPES, default="llama-3.1-8b", help="the model's dimensions")
    parser.add_argument("--weights", default="bf16,int8,int4", help="Kerf's weight formats, separated by commas")
    parser.add_argument("--rows", default="1,2,4,8,16,32,64,256,1024,4096", help="row counts, separated by commas")
    args = parser.parse_args()
    reports = run_kerf(args, partial(benchmark, args.shape, args.rows), names(args.weights))
    compare(args, reports, "microseconds", partial(cublas_microseconds, SHAPES[args.shape]), sizes=("rows",))


if __name__ == "__main__":
    main()
