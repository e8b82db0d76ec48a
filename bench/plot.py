"""Draws the README's plot, docs/speed.svg, from the files in bench/results.

python bench/plot.py [--png FILE]
"""

import json
import statistics
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from common import new_parser

ROOT = Path(__file__).parent.parent
AHEAD, BEHIND, RULE = "#1f5fa8", "#8a94a0", "#333333"


def speedup(name: str, **wanted: Any) -> float:
    """Return the geometric mean over the results of a file that have these fields."""
    reports = json.loads((ROOT / "bench" / "results" / f"{name}.json").read_text())["reports"]
    results = [{**report, **result} for report in reports for result in report["results"]]
    return statistics.geometric_mean(r["speedup"] for r in results if all(r[k] == v for k, v in wanted.items()))


def groups() -> dict[str, dict[str, float]]:
    """Return the bars under each heading."""
    return {
        "Decode attention, against cuDNN bf16": {
            f"{kv} cache": speedup("attention", keys=kv) for kv in ("f16", "vq4", "vq3", "vq2")
        },
        "Whole decode step, against PyTorch with a CUDA graph": {
            "8B, 32 × 8k, f16 cache": speedup("step", keys="f16", batch=32),
            "8B, 32 × 8k, vq4 cache": speedup("step", keys="vq4", batch=32),
            "8B, batch 1": speedup("step", keys="f16", batch=1),
            "8B, batch 1, int4 weights": speedup("step-weights", weights="int4"),
            "0.6B, batch 1": speedup("step-qwen", keys="f16"),
        },
        "Prefill, against cuBLAS and cuDNN": {
            "matmuls, 4,096 rows": speedup("matmul", weights="bf16", rows=4096),
            "attention at 8k, f16 cache": speedup("prefill", keys="f16", context=8192),
            "attention at 8k, vq4 cache": speedup("prefill", keys="vq4", context=8192),
        },
    }


def main() -> None:
    """Draw a panel of bars for each heading, on one scale."""
    parser = new_parser(__doc__)
    parser.add_argument("--png", type=Path, help="also save the plot here")
    args = parser.parse_args()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kerf", "font.size": 9})
    panels = groups()
    heights = [len(bars) for bars in panels.values()]
    figure, all_axes = plt.subplots(
        len(panels), sharex=True, height_ratios=heights, figsize=(7.5, 4.4), layout="constrained"
    )
    for axes, (heading, bars) in zip(all_axes, panels.items(), strict=True):
        drawn = axes.barh(list(bars), list(bars.values()), color=[AHEAD if x >= 1 else BEHIND for x in bars.values()])
        for bar, x in zip(drawn, bars.values(), strict=True):
            axes.text(max(x, 1) + 0.05, bar.get_center()[1], f"{x:.2f}×", va="center")
        axes.axvline(1, color=RULE, linewidth=0.8)
        axes.invert_yaxis()
        axes.margins(x=0.1)
        axes.set_title(heading, loc="left", size=9, weight="bold")
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[-1].set_xlabel("the peer's time over Kerf's, on an H100")
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None})
    if args.png:
        figure.savefig(args.png, dpi=110)


if __name__ == "__main__":
    main()
