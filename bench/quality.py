"""Calibrates on one book, measures plans and formats on another, and prints JSON.

python bench/quality.py CALIBRATION.txt EVALUATION.txt --work /tmp/quality > bench/results/quality.json

Each stage keeps its answer in the work folder, and is not run again while that is there. The
answer of quality_peer.py is included if it has been saved there as llama.json.
"""

import argparse
import json
from collections import Counter

import yaml
from common import MODEL, new_parser
from stages import Row, absolute, describe, run, stage

BUDGETS = ["4.5", "3.5"]
RIVALS = ["int4", "tq4", "vq4"]
FORMATS = ["bf16", "int8", "fp8", "rq6", "rq5", "lut4", "vq3.5", "tq3", "vq3", "vq2.5", "tq2", "vq2"]
KEY_FORMATS = ["pca32", "rope32", "page16", "split3"]
# With calibrated keys: what the map alone gives, and a yardstick for the formats that hold only keys.
CALIBRATED = ["int4", "vq4", "vq3", "vq3/f16"] + [f"{keys}/f16" for keys in KEY_FORMATS]
PLANS = [f"plan{bits}.yaml" for bits in BUDGETS]
CONTEXT = 2048


def calibrate(args: argparse.Namespace) -> dict[str, dict[str, int]]:
    """Return how many layers of each plan take each pair of formats."""
    counts = {}
    for bits, plan in zip(BUDGETS, PLANS, strict=True):
        source = ["--text", args.calibration] if plan == PLANS[0] else ["--reuse", PLANS[0]]
        if not (args.work / plan).exists():
            run(args, args.kerf, "calibrate", args.model, *source, "--bits", bits, "-o", plan)
        counts[plan] = count_pairs(yaml.safe_load((args.work / plan).read_text()), args.layers)
    return counts


def count_pairs(plan: Row, layers: int) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for override in plan.get("overrides", []):
        for entry in override["layers"]:
            first, _, last = str(entry).partition("-")
            counts[f"{override['keys']}/{override['values']}"] += int(last or first) - int(first) + 1
    return {f"{plan['keys']}/{plan['values']}": layers - counts.total(), **counts}


def evaluate(args: argparse.Namespace, caches: list[str], windows: int, *flags: str) -> list[Row]:
    command = [args.kerf, "eval", args.model, "--text", args.evaluation, "--context", CONTEXT, "--windows", windows]
    lines = run(args, *command, "--device", args.device, "--json", *flags, *(f"--kv={kv}" for kv in caches))
    return [json.loads(line) for line in lines.splitlines()]


def without_exact_pages(args: argparse.Namespace) -> list[Row]:
    """Return tq4 with only the live page exact, which is the nearest that Kerf comes to llama.cpp's q4_0."""
    plan = {"version": 1, "keys": "tq4", "values": "tq4", "sink": 0, "recent": 0}
    (args.work / "tq4-bare.yaml").write_text(yaml.safe_dump(plan))
    return evaluate(args, ["tq4-bare.yaml"], args.windows)


def errors(args: argparse.Namespace) -> dict[str, float]:
    """Return each format's relative squared error on Gaussian vectors: as values, unless it holds only keys."""
    names = ["f16", *RIVALS, *FORMATS, *KEY_FORMATS]
    entries: list[Row] = [
        {"head_dim": 128, "group": 4, "keys": name, "values": "f16" if name in KEY_FORMATS else name}
        | {"page": {"tokens": 64 if name == "page16" else 16}}
        for name in names
    ]
    (args.work / "formats.yaml").write_text(yaml.safe_dump({"version": 1, "attention": entries}))
    explained = json.loads(run(args, args.kerfc, "explain", "formats.yaml", "--json"))["attention"]
    return {a["keys"]: a["key_mse" if a["keys"] in KEY_FORMATS else "value_mse"] for a in explained}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("calibration", type=absolute)
    parser.add_argument("evaluation", type=absolute)
    parser.add_argument("--work", type=absolute, required=True)
    parser.add_argument("--kerf", type=absolute, default="bin/kerf")
    parser.add_argument("--kerfc", type=absolute, default="bin/kerfc")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--windows", type=int, default=8, help="windows for the plans and their rivals")
    parser.add_argument("--table-windows", type=int, default=2, help="windows for the table of every format")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    args.layers = json.loads(run(args, args.kerf, "inspect", args.model, "--json"))["layers"]
    short = args.table_windows
    report = {
        "version": 1,
        "model": args.model,
        "device": args.device,
        "calibration": describe(args.calibration),
        "evaluation": describe(args.evaluation),
        "plans": calibrate(args),
        "headline": stage(args, "headline", lambda: evaluate(args, PLANS + RIVALS, args.windows)),
        "formats": stage(args, "formats", lambda: evaluate(args, RIVALS + FORMATS + PLANS, short)),
        "calibrated": stage(args, "calibrated", lambda: evaluate(args, CALIBRATED, short, "--calibration", PLANS[0])),
        "without_exact_pages": stage(args, "without_exact_pages", lambda: without_exact_pages(args)),
        "errors": stage(args, "errors", lambda: errors(args)),
    }
    if (peer := args.work / "llama.json").exists():
        report["llama.cpp"] = json.loads(peer.read_text())
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
