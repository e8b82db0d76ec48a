"""What the peer benchmarks share: timing PyTorch, and running `kerf bench`."""

import argparse
import json
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

QUERY_HEADS, KV_HEADS, HEAD_DIM = 32, 8, 128
REPEATS = 9

Report = dict[str, Any]


def arguments(description: str | None, formats: str, cases: str) -> argparse.Namespace:
    """Parse the flags that every peer script takes."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--kerf", default="bin/kerf", help="the kerf binary")
    parser.add_argument("--formats", default=formats, help="cache formats, separated by commas")
    parser.add_argument("--cases", default=cases, help="sequences x tokens, separated by commas")
    parser.add_argument("--output", type=Path, help="a file for the figures, as JSON")
    return parser.parse_args()


def gaussian(*shape: int, scale: float = 1.0) -> torch.Tensor:
    """Return random bf16 data on the GPU."""
    return torch.empty(shape, device="cuda", dtype=torch.bfloat16).normal_(std=scale)


def graph_seconds(work: Callable[[], object]) -> float:
    """Return the median time of `work`, replayed from a CUDA graph."""
    work()  # Plans and compiles, which a capture does not allow.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    graph.replay()
    times = []
    for _ in range(REPEATS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return float(statistics.median(times))


def run_kerf(args: argparse.Namespace, benchmark: str) -> list[Report]:
    """Return a report of `kerf bench` for each format."""
    reports = []
    for kv in args.formats.split(","):
        command = [args.kerf, "bench", benchmark, "--kv", kv, "--cases", args.cases, "--json"]
        reports.append(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    return reports


def compare(args: argparse.Namespace, reports: list[Report], unit: str, peer: Callable[[int, int], float]) -> None:
    """Time the peer on the reports' cases, then print and save the ratios."""
    cases = [(r["batch"], r["context"]) for r in reports[0]["results"]]
    peer_times = []
    for batch, context in cases:
        peer_times.append(peer(batch, context))
        torch.cuda.empty_cache()

    print(f"{unit:<14}" + "".join(f"{f'{batch}x{context}':>19}" for batch, context in cases))
    print(f"{'peer':<14}" + "".join(f"{time:>11.2f}{'':8}" for time in peer_times))
    for kv, report in zip(args.formats.split(","), reports, strict=True):
        for result, time in zip(report["results"], peer_times, strict=True):
            result[f"peer_{unit}"], result["speedup"] = time, time / result[unit]
        cells = "".join(f"{r[unit]:>11.2f} ({r['speedup']:.2f}x)" for r in report["results"])
        mean = statistics.geometric_mean(r["speedup"] for r in report["results"])
        print(f"{kv:<14}{cells}  geometric mean {mean:.2f}x")

    if args.output:
        versions = {"torch": torch.__version__, "cudnn": torch.backends.cudnn.version()}
        scratch = args.output.with_name(args.output.name + ".part")
        scratch.write_text(json.dumps({"version": 1, **versions, "reports": reports}, indent=1) + "\n")
        scratch.replace(args.output)
