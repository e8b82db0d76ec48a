"""Times Kerf's prefill and decode on the CPU beside llama.cpp's, on a SmolLM2 checkpoint.

python bench/cpu.py MODEL_DIR --output bench/results/cpu.json

Needs llama-bench, built for this processor, and the Python packages gguf, safetensors and torch.
For each width of weights, every round runs Kerf once, and llama.cpp once in each of its settings, of which
the best counts. On both sides only the layers' matrices are quantised.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from common import kerf_flags, write_json
from quality_peer import convert

# Decode ends where prefill does, at a multiple of the 256 tokens to which llama.cpp pads its attention.
CONTEXT, STEPS = 512, 64
# kerf bench step decodes this many tokens before it starts the clock.
UNTIMED_STEPS = 3
WORKS = ("prefill", "decode")
# llama.cpp's types for each --weights. With their scales, q8_0 has 8.5 bits to int8's 9; q4_1 has int4's 5, q4_0 4.5.
PEER_TYPES = {"bf16": ("f16", "bf16"), "int8": ("q8_0",), "int4": ("q4_1", "q4_0")}

# Tokens a second for each work, and the program's account of itself.
Sample = tuple[dict[str, float], dict[str, Any]]


def run_json(*command: object) -> Any:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def time_kerf(args: argparse.Namespace, weights: str) -> Sample:
    command = [args.kerf, "bench", "step", args.model, "--device", "cpu", "--threads", args.threads, "--json"]
    cases = f"1x{CONTEXT},1x{CONTEXT - STEPS - UNTIMED_STEPS}"
    report = run_json(*command, "--weights", weights, "--warm-up", "--cases", cases, "--steps", STEPS)
    prefill, decode = report["results"]
    speeds = {"prefill": prefill["prefill_tokens_per_second"], "decode": 1e3 / decode["mean_milliseconds"]}
    return speeds, {"go": report["go"]}


def time_llama(args: argparse.Namespace, weights: Path, flash: str) -> Sample:
    command = [args.llama, "-m", weights, "-t", args.threads, "-fa", flash, "-ngl", 0, "-r", 1, "-o", "json"]
    (prefill,) = run_json(*command, "-p", CONTEXT, "-n", 0)
    (decode,) = run_json(*command, "-p", 0, "-n", STEPS, "-d", CONTEXT - STEPS)
    about = {key: prefill[key] for key in ("build_commit", "backends")}
    return {"prefill": prefill["avg_ts"], "decode": decode["avg_ts"]}, about


def interleave(programs: dict[str, Callable[[], Sample]], rounds: int) -> dict[str, dict[str, Any]]:
    """Run the programs in turn, each round starting one later, so that a drift in speed falls on all alike."""
    names = list(programs)
    samples: dict[str, list[Sample]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(programs[name]())
            print(f"round {turn + 1}: {name}: {samples[name][-1][0]}", file=sys.stderr, flush=True)
    return {name: summarize(samples[name]) for name in names}


def summarize(samples: list[Sample]) -> dict[str, Any]:
    summary = dict(samples[0][1])
    for work in WORKS:
        speeds = [round(speed[work], 2) for speed, _ in samples]
        summary[work] = {"tokens_per_second": statistics.median(speeds), "rounds": speeds}
    return summary


def against_best(kerf: dict[str, Any], peers: dict[str, dict[str, Any]], work: str) -> dict[str, Any]:
    speed, setting = max((peer[work]["tokens_per_second"], name) for name, peer in peers.items())
    return {"peer": setting, "speedup": round(kerf[work]["tokens_per_second"] / speed, 3)}


def compare(args: argparse.Namespace, weights: str) -> dict[str, Any]:
    programs: dict[str, Callable[[], Sample]] = {"kerf": partial(time_kerf, args, weights)}
    with tempfile.TemporaryDirectory() as folder:
        for dtype in PEER_TYPES[weights]:
            converted = Path(folder, f"{dtype}.gguf")
            convert(args.model, converted, dtype, None if weights == "bf16" else "f16")
            for flash in ("off", "on"):
                programs[f"{dtype}, flash attention {flash}"] = partial(time_llama, args, converted, flash)
        peers = interleave(programs, args.rounds)
    kerf = peers.pop("kerf")
    ratios = {work: against_best(kerf, peers, work) for work in WORKS}
    for work, ratio in ratios.items():
        speed = kerf[work]["tokens_per_second"]
        print(f"{weights} {work}: {speed:.1f} tokens/s, {ratio['speedup']:.2f}x of {ratio['peer']}", flush=True)
    return {**ratios, "kerf": kerf, "llama.cpp": peers}


def processor() -> dict[str, str]:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    about = {key: fields[key] for key in ("model name", "cpu family", "model", "cpu cores") if key in fields}
    return about | {"simd": " ".join(re.findall(r"\b(?:avx\w*|amx\w*|fma|f16c)\b", fields.get("flags", "")))}


def main() -> None:
    parser = kerf_flags(__doc__)
    parser.add_argument("model", type=Path, help="the checkpoint's folder")
    parser.add_argument("--llama", default="llama-bench")
    parser.add_argument("--weights", nargs="+", choices=PEER_TYPES, default=list(PEER_TYPES))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if min(args.threads, args.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    widths = {weights: compare(args, weights) for weights in args.weights}
    setup = {"processor": processor(), "threads": args.threads, "context": CONTEXT, "steps": STEPS}
    write_json(args.output, {"version": 2, **setup, "weights": widths})


if __name__ == "__main__":
    main()
