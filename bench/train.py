"""Time a tensor train beside two peers in bf16: cuBLAS on the dense matrix, and the same train in PyTorch.

PyTorch gets cores that are already sliced and arranged, and the fastest of three ways to contract them.
It has no rank for each row, so it runs a mixed batch at the highest. Kerf writes f32, and the peers bf16.
"""

import argparse
import math
import sys
from collections.abc import Callable
from functools import cache, partial

import torch
from common import names
from peer import Report, common_flags, gaussian, graph_seconds, run_kerf, save
from torch import Tensor
from torch.nn.functional import linear

# As in `kerf bench train`: a graph runs so many layers in turn, each train with its own cores.
LAYERS = 256
# So many bytes of dense weights are read before any is read again.
CYCLE_BYTES = 1 << 30

Modes = tuple[int, ...]


def apply(core: Tensor, state: Tensor) -> Tensor:
    """Multiply each matrix of the state by the core, with no copy of either."""
    if state.shape[2] == 1:
        return linear(state[:, :, 0], core)
    return torch.bmm(core.expand(len(state), -1, -1), state)


def forward(x: Tensor, cores: list[Tensor], ins: Modes) -> Tensor:
    """Contract from the first core. Each is [output, right bond][left bond, input]."""
    state = x
    for k, core in enumerate(cores):
        state = apply(core, state.view(-1, core.shape[1], math.prod(ins[k + 1 :])))
    return state.view(len(x), -1)


def backward(x: Tensor, cores: list[Tensor], outs: Modes) -> Tensor:
    """Contract from the last core. Each is [left bond, output][input, right bond]."""
    state = x
    for k, core in reversed(list(enumerate(cores))):
        state = apply(core, state.view(-1, core.shape[1], math.prod(outs[k + 1 :])))
    return state.view(len(x), -1)


def transposing(x: Tensor, cores: list[Tensor], ins: Modes) -> Tensor:
    """Contract from the first core, with a copy and one large product each. A core is [input][left][output][right]."""
    state = x.view(len(x), *ins, 1)
    for core in cores:
        state = torch.tensordot(state, core, dims=([1, state.dim() - 1], [0, 1]))
    return state.view(len(x), -1)


def contractions(cores: list[Tensor], ins: Modes, outs: Modes) -> list[Callable[[Tensor], Tensor]]:
    """Return each way to apply the cores, which are [left bond][output][input][right bond]."""

    def matrices(*order: int) -> list[Tensor]:
        return [core.permute(order).flatten(2).flatten(0, 1).contiguous() for core in cores]

    return [
        partial(forward, cores=matrices(1, 3, 0, 2), ins=ins),
        partial(backward, cores=matrices(0, 1, 2, 3), outs=outs),
        partial(transposing, cores=[core.permute(2, 0, 1, 3).contiguous() for core in cores], ins=ins),
    ]


def layer_microseconds(layers: tuple[Callable[[Tensor], Tensor], ...], x: Tensor) -> float:
    """Return the time of one layer, in a graph that goes round them."""

    def products() -> None:
        for layer in range(LAYERS):
            layers[layer % len(layers)](x)

    return graph_seconds(products) * 1e6 / LAYERS


@cache
def torch_microseconds(ins: Modes, outs: Modes, rank: int, rows: int) -> float:
    """Return the time of the fastest contraction."""
    bonds = [1, *[rank] * (len(ins) - 1), 1]
    sizes = list(zip(bonds[:-1], outs, ins, bonds[1:], strict=True))
    layers = [
        contractions([gaussian(*s, scale=(s[0] * s[2]) ** -0.5) for s in sizes], ins, outs) for _ in range(LAYERS)
    ]
    x = gaussian(rows, math.prod(ins))
    return min(layer_microseconds(way, x) for way in zip(*layers, strict=True))


@cache
def dense_microseconds(inputs: int, outputs: int, rows: int) -> float:
    """Return the time of the dense product."""
    copies = min(LAYERS, math.ceil(CYCLE_BYTES / (2 * inputs * outputs)))
    layers = tuple(partial(linear, weight=gaussian(outputs, inputs, scale=inputs**-0.5)) for _ in range(copies))
    return layer_microseconds(layers, gaussian(rows, inputs))


def benchmark(args: argparse.Namespace, ranks: str) -> list[str]:
    """Return the arguments of `kerf bench` for one entry of --ranks."""
    lists = {"in": args.ins, "out": args.outs, "rows": args.rows, "ranks": ranks.replace("+", ",")}
    return ["train", *(f"--{flag}={','.join(names(text))}" for flag, text in lists.items())]


def add_peers(report: Report, ins: Modes, outs: Modes) -> None:
    """Add both peers' times and the speedups to each result, and print them."""
    for r in report["results"]:
        dense = r["dense_microseconds"] = dense_microseconds(math.prod(ins), math.prod(outs), r["rows"])
        train = r["torch_microseconds"] = torch_microseconds(ins, outs, max(r["ranks"]), r["rows"])
        r["dense_speedup"], r["torch_speedup"] = dense / r["microseconds"], train / r["microseconds"]
        torch.cuda.empty_cache()
        print(
            f"{'+'.join(map(str, r['ranks'])):<12}{r['rows']:>5} rows{r['microseconds']:>9.2f} µs"
            f"   dense{dense:>8.2f} ({r['dense_speedup']:5.2f}x)   PyTorch{train:>8.2f} ({r['torch_speedup']:5.2f}x)"
        )


def main() -> None:
    """Run all three, and print the ratios."""
    parser = common_flags(__doc__)
    parser.add_argument("--in", dest="ins", default="16,16,16", help="the input's modes, separated by commas")
    parser.add_argument("--out", dest="outs", default="16,28,32", help="the output's modes, separated by commas")
    parser.add_argument("--ranks", default="16,8,4,2,1,1+2+4+8+16", help="ranks, separated by commas; + mixes them")
    parser.add_argument("--rows", default="1,2,4,8,16,32,64,2048", help="row counts, separated by commas")
    args = parser.parse_args()
    outcomes = run_kerf(args, partial(benchmark, args), names(args.ranks))
    reports = {ranks: report for ranks, report in outcomes.items() if report}
    failed = [ranks for ranks in outcomes if ranks not in reports]
    for report in reports.values():
        add_peers(report, tuple(map(int, names(args.ins))), tuple(map(int, names(args.outs))))
        save(args.output, reports, failed)
    if failed:
        sys.exit(f"kerf bench failed for {', '.join(failed)}")


if __name__ == "__main__":
    main()
