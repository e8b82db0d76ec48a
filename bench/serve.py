"""Compare the tokens a second that HTTP clients get from `kerf serve` with those of `kerf bench step`.

Both run a model's dimensions with seeded weights. Flags that are not listed here, such as --device, go to both.
"""

import argparse
import json
import subprocess
import sys
from typing import Any

from common import kerf_flags, names, write_json
from shapes import SHAPES


def bench(kerf: str, command: str, flags: list[str]) -> dict[str, Any]:
    """Return the report of a `kerf bench` command."""
    done = subprocess.run([kerf, "bench", command, "--json", *flags], check=False, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"kerf bench {command} failed")
    return dict(json.loads(done.stdout))


def compare(args: argparse.Namespace, kv: str, shared: list[str]) -> dict[str, Any]:
    """Run both on one cache format, and print a line for each case."""
    source = args.model or f"--shape={args.shape}"
    flags = [source, f"--kv={kv}", f"--cases={args.cases}", f"--steps={args.steps}", *shared]
    report, served = bench(args.kerf, "step", flags), bench(args.kerf, "serve", flags)
    for step, serve in zip(report["results"], served["results"], strict=True):
        direct, http = step["tokens_per_second"], serve["tokens_per_second"]
        step |= {"http_tokens_per_second": http, "ratio": http / direct}
        print(f"{kv:<8}{step['batch']:>6}{step['context']:>9}{direct:>12.0f}{http:>12.0f}{http / direct:>8.1%}")
    return report


def main() -> None:
    """Measure each format, and save the figures."""
    parser = kerf_flags(__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--shape", choices=SHAPES, default="llama-3.1-8b", help="the model's dimensions")
    source.add_argument("--model", help="a folder or a Hugging Face name, in place of a shape")
    parser.add_argument("--kv", default="f16", help="cache formats, separated by commas")
    parser.add_argument("--cases", default="1x512,32x1k,128x512", help="sequences x tokens, separated by commas")
    parser.add_argument("--steps", type=int, default=256, help="decode steps to time")
    args, shared = parser.parse_known_args()
    print(f"{'cache':<8}{'batch':>6}{'context':>9}{'step tok/s':>12}{'HTTP tok/s':>12}{'ratio':>8}", flush=True)
    reports = [compare(args, kv, shared) for kv in names(args.kv)]
    write_json(args.output, {"version": 1, "steps": args.steps, "flags": shared, "reports": reports})


if __name__ == "__main__":
    main()
