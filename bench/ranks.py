"""Compares automatic ranks with fixed ones at the same mean cost, and prints JSON.

python bench/ranks.py trained/held_out.txt trained > bench/results/ranks.json

A row's cost is its multiply-adds in the trains. The rival of an automatic run is the best split of
the requests between two fixed ranks that costs the same, so its log-perplexity and KL are linear in cost.
"""

import argparse
import json
import math
from collections.abc import Callable
from itertools import pairwise, product
from operator import itemgetter
from pathlib import Path

from common import new_parser
from stages import Row, absolute, describe, run

# The first is Kerf's default.
THRESHOLDS = ["1.2,2.5", "0.3,1.2", "0.6,1.8", "2,3"]


def sweep_cost(inputs: list[int], outputs: list[int], rank: int) -> int:
    bonds = [1, *[rank] * (len(inputs) - 1), 1]
    return sum(math.prod(outputs[: k + 1] + inputs[k:] + bonds[k : k + 2]) for k in range(len(inputs)))


def cost(trains: list[Row], rank: int) -> int:
    """Each train is swept from its cheaper end."""
    return sum(min(sweep_cost(t["in"][::way], t["out"][::way], rank) for way in (1, -1)) for t in trains)


def rival(fixed: list[Row], budget: float, loss: Callable[[Row], float]) -> float:
    def between(low: Row, high: Row) -> float:
        share: float = (budget - low["cost"]) / (high["cost"] - low["cost"])
        return (1 - share) * loss(low) + share * loss(high)

    return min(between(a, b) for a, b in product(fixed, fixed) if a is not b and a["cost"] <= budget <= b["cost"])


def study(args: argparse.Namespace, model: Path) -> Row:
    layout = json.loads((model / "config.json").read_text())["kerf"]
    trains, stored = list(layout["trains"].values()), layout["ranks"]

    def measure(*flags: str) -> Row:
        command = [args.kerf, "eval", model, "--text", args.text, "--context", args.context, "--windows", args.windows]
        line = json.loads(run(args, *command, "--device", args.device, "--json", *flags))
        row = {key: line[key] for key in ("tokens", "perplexity", "rise_error", "kl", "mean_rank", "rank_shares")}
        return row | {"cost": sum(share * cost(trains, int(rank)) for rank, share in row["rank_shares"].items())}

    # Any rank may be asked for, so those halfway along the ladder compete too.
    halfway = [(low + high) // 2 for low, high in pairwise(stored[-3:])]
    fixed = [measure(f"--rank={rank}") for rank in sorted({*stored, *halfway})]
    auto = [{"thresholds": t} | measure("--rank=auto", f"--rank-thresholds={t}") for t in args.thresholds]
    for row in auto:
        row["rival_perplexity"] = math.exp(rival(fixed, row["cost"], lambda other: math.log(other["perplexity"])))
        row["rival_kl"] = rival(fixed, row["cost"], itemgetter("kl"))
    dense = sum(math.prod(t["in"] + t["out"]) for t in trains)
    return {"model": model.name, "dense_cost": dense, "fixed": fixed, "auto": auto}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("text", type=absolute)
    parser.add_argument("models", type=absolute, nargs="+")
    parser.add_argument("--kerf", type=absolute, default="bin/kerf")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--windows", type=int, default=48)
    parser.add_argument("--thresholds", nargs="+", default=THRESHOLDS)
    parser.set_defaults(work=Path.cwd())
    args = parser.parse_args()
    report = {"version": 1, "device": args.device, "context": args.context, "evaluation": describe(args.text)}
    print(json.dumps(report | {"models": [study(args, model) for model in args.models]}, indent=1))


if __name__ == "__main__":
    main()
