"""Measures page selection and token eviction against their baselines, or draws the results.

python bench/long_context.py measure CALIBRATION.txt EVALUATION.txt --work /tmp/long > bench/results/long-context.json
python bench/long_context.py draw [--png FILE]

Each stage keeps its answer in the work folder, and is not run again while that is there.
draw writes docs/long-context.svg, and the table of docs/long-context.md.
"""

import argparse
import json
import math
import re
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from stages import absolute, describe, run, stage

ROOT = Path(__file__).parent.parent
BUDGETS = [256, 512, 1024, 2048, 4096]
COMPRESSED, COMPRESSED_BUDGET = "vq4", 1024
CENTRES = "centres.yaml"
METHODS = {"select": ("Page selection", "bounds"), "evict": ("Token eviction", "centres")}
OWN, WINDOW, RANDOM, PACKED = "#d1495b", "#1f5fa8", "#777777", "#2a9d6f"

Row = dict[str, Any]


def evaluate(args: argparse.Namespace, *flags: object) -> list[Row]:
    sizes = [f"--{name}={getattr(args, name)}" for name in ("context", "windows", "decode", "needles")]
    command = [args.kerf, "eval", args.model, "--text", args.evaluation, "--device", args.device, "--json"]
    return [json.loads(line) for line in run(args, *command, *sizes, "--calibration", CENTRES, *flags).splitlines()]


def measure(args: argparse.Namespace) -> None:
    args.work.mkdir(parents=True, exist_ok=True)
    if not (args.work / CENTRES).exists():
        source = ["--text", args.calibration, "--device", args.device]
        run(args, args.kerf, "calibrate", args.model, *source, "--evict", COMPRESSED_BUDGET, "-o", CENTRES)
    budgets = ",".join(map(str, BUDGETS))
    stages = {method: [f"--{method}={budgets}", "--baselines"] for method in METHODS}
    stages["compressed"] = [f"--kv={COMPRESSED}", f"--select=0,{COMPRESSED_BUDGET}", f"--evict={COMPRESSED_BUDGET}"]
    report = {
        "version": 1,
        "model": args.model,
        "device": args.device,
        "calibration": describe(args.calibration),
        "evaluation": describe(args.evaluation),
    }
    report |= {name: stage(args, name, partial(evaluate, args, *flags)) for name, flags in stages.items()}
    print(json.dumps(report, indent=1))


def found(row: Row) -> tuple[float, float, float]:
    """Return the share of needles found, and the distances to the ends of Wilson's 95% interval."""
    n, z = row["needles"], 1.96
    share = row["found"] / n
    middle = (share + z * z / (2 * n)) / (1 + z * z / n)
    radius = z * math.sqrt(share * (1 - share) / n + z * z / (4 * n * n)) / (1 + z * z / n)
    return share, max(0, share - middle + radius), max(0, middle + radius - share)


def curve(divergence: Any, retrieval: Any, rows: list[Row], shift: float, **style: Any) -> None:
    """Draw one rule, a little to the side so that the intervals of equal budgets can be told apart."""
    budgets = [row["budget"] * 1.035**shift for row in rows]
    style |= {"elinewidth": 0.7, "linewidth": 1.5}
    divergence.errorbar(budgets, [row["kl"] for row in rows], [1.96 * row["kl_error"] for row in rows], **style)
    shares, *interval = zip(*map(found, rows), strict=True)
    retrieval.errorbar(budgets, shares, interval, **style)


def plot(report: Row, png: Path | None) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kerf", "font.size": 9, "lines.markersize": 4.5})
    figure, grid = plt.subplots(2, 2, figsize=(10, 6.5), sharex=True, sharey="row", layout="constrained")
    for (method, (title, rule)), (divergence, retrieval) in zip(METHODS.items(), grid.T, strict=True):
        lines = report[method]
        rules = [(rule, f"by {rule}", OWN, "o"), ("recent", "recent window with sink", WINDOW, "s")]
        for shift, (by, label, color, marker) in enumerate([*rules, ("random", "random choice", RANDOM, "^")]):
            rows = [row for row in lines if row["by"] == by]
            curve(divergence, retrieval, rows, shift, label=label, color=color, marker=marker)
        rows = [row for row in report["compressed"] if row.get("method") == method]
        curve(divergence, retrieval, rows, -1, label=f"by {rule}, on {COMPRESSED}", color=PACKED, marker="D", ls="")
        dense = lines[0]["exact_found"] / lines[0]["needles"]
        retrieval.axhline(dense, color="black", linewidth=0.8, linestyle="--", label="dense cache")
        divergence.set(title=title, xscale="log", yscale="log")
        divergence.legend(frameon=False, loc="lower left")
        retrieval.set(xlabel=f"budget in tokens, of a context of {lines[0]['context']:,}", ylim=(-0.03, 1.03))
        retrieval.set_xticks(BUDGETS, [f"{budget:,}" for budget in BUDGETS])
        retrieval.set_xticks([], minor=True)
    grid[0, 0].set_ylabel("KL from the dense cache, in nats (lower is better)")
    grid[1, 0].set_ylabel(f"share of {lines[0]['needles']} needles found")
    grid[1, 1].legend(handles=grid[1, 1].get_legend_handles_labels()[0][:1], frameon=False, loc="center left")
    for axes in grid.flat:
        axes.grid(color="#e6e6e6")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(ROOT / "docs" / "long-context.svg", metadata={"Date": None})
    if png:
        figure.savefig(png, dpi=110)


def table(report: Row) -> str:
    lines = ["| Method | Budget | KL | Window | Random | Needles | Window | Random |", "|---|" + "--:|" * 7]
    for method, (_, rule) in METHODS.items():
        for budget in BUDGETS:
            by = {row["by"]: row for row in report[method] if row["budget"] == budget}
            rows = [by[rule], by["recent"], by["random"]]
            cells = [f"{row['kl']:.4f}" for row in rows] + [str(row["found"]) for row in rows]
            lines.append(f"| `{method}` | {budget:,} | {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(args: argparse.Namespace) -> None:
    report = json.loads((ROOT / "bench" / "results" / "long-context.json").read_text())
    page = ROOT / "docs" / "long-context.md"
    marked = r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)"
    text = re.sub(marked, table(report) + "\n", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    page.write_text(text, encoding="utf-8")
    plot(report, args.png)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    measuring, drawing = commands.add_parser("measure"), commands.add_parser("draw")
    measuring.set_defaults(command=measure)
    measuring.add_argument("calibration", type=absolute)
    measuring.add_argument("evaluation", type=absolute)
    measuring.add_argument("--work", type=absolute, required=True)
    measuring.add_argument("--kerf", type=absolute, default="bin/kerf")
    measuring.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    measuring.add_argument("--device", default="cpu")
    for name, default in {"context": 8192, "windows": 2, "decode": 384, "needles": 24}.items():
        measuring.add_argument(f"--{name}", type=int, default=default, help="as in kerf eval")
    drawing.set_defaults(command=draw)
    drawing.add_argument("--png", type=Path, help="also save the plot here")
    args = parser.parse_args()
    args.command(args)


if __name__ == "__main__":
    main()
