"""Measures what quantised weights cost, alone and with a compressed cache, and prints JSON.

python bench/weights.py EVALUATION.txt > bench/results/weights.json
"""

import json
from pathlib import Path

from common import MODEL, new_parser
from quality import evaluate
from stages import absolute, describe

CACHES = {"int8": ["f16"], "int4": ["f16", "vq4"]}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("evaluation", type=absolute)
    parser.add_argument("--kerf", type=absolute, default="bin/kerf")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--windows", type=int, default=4)
    parser.set_defaults(work=Path.cwd())
    args = parser.parse_args()
    report = {"version": 1, "model": args.model, "device": args.device, "evaluation": describe(args.evaluation)}
    rows = [row for name, caches in CACHES.items() for row in evaluate(args, caches, args.windows, "--weights", name)]
    print(json.dumps(report | {"weights": rows}, indent=1))


if __name__ == "__main__":
    main()
