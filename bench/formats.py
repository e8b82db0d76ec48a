"""Draws docs/formats.svg and rewrites the table of docs/formats.md, from the files in bench/results.

python bench/formats.py [--png FILE]
"""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from common import new_parser

ROOT = Path(__file__).parent.parent
BATCH, CONTEXT = 32, 8192
PLAIN, MAPPED, PLAN, PEER = "one format", "one format, calibrated keys", "calibrated plan", "llama.cpp"
STYLES = {PLAIN: ("#1f5fa8", "o"), MAPPED: ("#2a9d6f", "s"), PLAN: ("#d1495b", "D"), PEER: ("#555555", "^")}
# Labels that would lie on another, with their offsets in points.
NUDGES: dict[str, tuple[int, int]] = {
    "bits tq4": (-5, 0),
    "bits vq4": (-5, -1),
    "bits lut4": (3, 7),
    "microseconds vq4": (-5, -1),
    "microseconds tq4": (-5, 0),
    "microseconds int4": (5, -4),
    "microseconds lut4": (5, 2),
}


@dataclass
class Row:
    name: str
    kind: str
    bits: float
    kl: float
    perplexity: float
    rise: float
    error: float | None = None
    microseconds: float | None = None


def read(name: str) -> Any:
    return json.loads((ROOT / "bench" / "results" / name).read_text())


def gpu_times() -> dict[tuple[str, str], float]:
    results = [result for report in read("formats.json")["reports"] for result in report["results"]]
    return {
        (r["keys"], r["values"]): r["microseconds"] for r in results if (r["batch"], r["context"]) == (BATCH, CONTEXT)
    }


def kerf_rows(quality: Any) -> list[Row]:
    times, errors = gpu_times(), quality["errors"]
    exact = quality["formats"][0]["exact_perplexity"]
    rows = [Row("f16", PLAIN, 16, 0, exact, 0, errors["f16"], times.get(("f16", "f16")))]
    for kind, lines in ((PLAIN, quality["formats"]), (MAPPED, quality["calibrated"])):
        for line in lines:
            name = line["kv"]
            keys, _, values = name.partition("/")
            row = Row(name, kind, line["bits"], line["kl"], line["perplexity"], line["rise"])
            row.error = errors.get(keys)
            # Ordinary formats were timed without a map.
            if kind == PLAIN or values:
                row.microseconds = times.get((keys, values or keys))
            if name in quality["plans"]:
                row.name, row.kind = name.removesuffix(".yaml"), PLAN
            rows.append(row)
    return sorted(rows, key=lambda row: (list(STYLES).index(row.kind), -row.bits, row.kl))


def peer_rows(quality: Any) -> list[Row]:
    exact, *caches = quality["llama.cpp"]["caches"]
    return [
        Row(c["kv"], PEER, c["bits"], c["kl"], c["perplexity"], c["perplexity"] / exact["perplexity"] - 1)
        for c in caches
    ]


def table(rows: list[Row]) -> str:
    lines = ["| `--kv` | Calibrated | Bits | Error | KL | Perplexity | Rise | GPU µs |", "|---|---|" + "--:|" * 6]
    for row in rows:
        cells = [
            f"`{row.name}`",
            "" if row.kind == PLAIN else "yes",
            f"{row.bits:.2f}",
            "" if row.error is None else f"{row.error:.3g}",
            f"{row.kl:.5f}",
            f"{row.perplexity:.2f}",
            f"{row.rise:+.2%}",
            "" if row.microseconds is None else f"{row.microseconds:.0f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def scatter(axes: Any, rows: list[Row], field: str, label: str, ticks: list[int]) -> None:
    for kind, (color, marker) in STYLES.items():
        shown = [row for row in rows if row.kind == kind and getattr(row, field) is not None]
        if shown:
            axes.scatter([getattr(r, field) for r in shown], [r.kl for r in shown], c=color, marker=marker, label=kind)
        for row in shown:
            dx, dy = NUDGES.get(f"{field} {row.name}", (5, 0)) if kind == PLAIN else (-5, 0)
            place = {"xytext": (dx, dy), "textcoords": "offset points", "ha": "left" if dx > 0 else "right"}
            axes.annotate(row.name, (getattr(row, field), row.kl), color=color, size=8, va="center", **place)
    axes.set(xlabel=label, xscale="log", yscale="log")
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.margins(x=0.13)
    axes.grid(color="#e6e6e6")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def plot(rows: list[Row], png: Path | None) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "kerf", "font.size": 9, "lines.markersize": 4.7})
    figure, (size, time) = plt.subplots(1, 2, figsize=(10, 6), sharey=True, layout="constrained")
    lossy = [row for row in rows if row.kl > 0]
    scatter(size, lossy, "bits", "bits per value, scales included", [2, 3, 4, 5, 6, 8, 12, 16])
    scatter(
        time,
        lossy,
        "microseconds",
        f"µs of decode attention on an H100 ({BATCH} × {CONTEXT:,} tokens)",
        [70, 100, 150, 200, 300],
    )
    size.set_ylabel("KL from the exact cache, in nats (lower is better)")
    size.legend(frameon=False, loc="lower left")
    figure.savefig(ROOT / "docs" / "formats.svg", metadata={"Date": None})
    if png:
        figure.savefig(png, dpi=130)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--png", type=Path, help="also save the plot here")
    args = parser.parse_args()
    quality = read("quality.json")
    rows = kerf_rows(quality)
    page = ROOT / "docs" / "formats.md"
    marked = r"(?<=<!-- table -->\n).*(?=<!-- end of table -->)"
    text = re.sub(marked, table(rows) + "\n", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    page.write_text(text, encoding="utf-8")
    plot(rows + peer_rows(quality), args.png)


if __name__ == "__main__":
    main()
