"""Factors a model on one book, judges it on another, and prints JSON.

python bench/factor.py FIT.txt EVALUATION.txt --work factored > bench/results/factor.json

Each stage keeps its answer and its model in the work folder, and is not run again while the answer is there.
"""

import argparse
import json

from common import MODEL, new_parser
from stages import Row, absolute, describe, run, stage

CONTEXT = 512
REPLACE = ["--mode", "replace", "--layers", "12-15", "--modules", "gate_proj,up_proj,down_proj", "--force"]


def factor(args: argparse.Namespace, name: str, *flags: object) -> Row:
    command = [args.kerf, "factor", args.model, "-o", name, "--eval-text", args.evaluation, "--context", CONTEXT]
    report: Row = stage(
        args, name, lambda: json.loads(run(args, *command, "--eval-windows", args.windows, "--json", *flags))
    )
    return report


def int8(args: argparse.Namespace) -> Row:
    weights = [args.model, "--weights", "int8", "--json"]
    text = ["--text", args.evaluation, "--context", CONTEXT, "--windows", args.windows, "--device", "cpu"]
    size = json.loads(run(args, args.kerf, "inspect", *weights))["weight_bytes"]
    return {"bytes": size, **json.loads(run(args, args.kerf, "eval", *weights, *text))}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("fit", type=absolute)
    parser.add_argument("evaluation", type=absolute)
    parser.add_argument("--work", type=absolute, required=True)
    parser.add_argument("--kerf", type=absolute, default="bin/kerf")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--windows", type=int, default=4, help="windows to judge on")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    report = {
        "version": 1,
        "model": args.model,
        "fit": describe(args.fit),
        "evaluation": describe(args.evaluation),
        "corrected": factor(args, "corrected", "--text", args.fit),
        "int8": stage(args, "int8", lambda: int8(args)),
        "three_cores": factor(args, "three_cores", "--text", args.fit, *REPLACE, "--ranks", "4,16,32"),
        "two_cores": factor(args, "two_cores", "--text", args.fit, *REPLACE, "--cores", 2, "--ranks", "16,64,256"),
        "without_text": factor(args, "without_text", "--ranks", "32,128"),
    }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
