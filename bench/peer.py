"""What the peer benchmarks share: timing PyTorch, and running `kerf bench`."""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from common import kerf_flags, names, write_json

REPEATS = 9

Report = dict[str, Any]


def common_flags(description: str | None) -> argparse.ArgumentParser:
    """Return a parser of the flags that every peer script takes."""
    parser = kerf_flags(description)
    parser.add_argument("--kernels", action="append", default=[], help="a folder from kerfc build; may be repeated")
    return parser


def flags(description: str | None, formats: str, cases: str) -> argparse.ArgumentParser:
    """Return a parser for a script that times caches."""
    parser = common_flags(description)
    parser.add_argument("--formats", default=formats, help="cache formats, separated by commas")
    parser.add_argument("--cases", default=cases, help="sequences x tokens, separated by commas")
    return parser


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


def sizes(text: str) -> list[tuple[int, int]]:
    """Return the sequences and the tokens of each case in a flag such as 8x32k,1x512."""
    cases = [name.split("x") for name in names(text)]
    return [(int(batch), int(tokens.removesuffix("k")) << 10 * tokens.endswith("k")) for batch, tokens in cases]


def run_kerf(
    args: argparse.Namespace, benchmark: Callable[[str], list[str]], entries: list[str] | None = None
) -> dict[str, Report | None]:
    """Return a report of `kerf bench` for each entry, by default of --formats, or None where it failed.

    `benchmark` gives the subcommand and the flags for one entry.
    """
    cases = ["--cases", args.cases] if "cases" in args else []
    common = [*cases, "--json", *(f"--kernels={folder}" for folder in args.kernels)]
    reports = {}
    for kv in entries or names(args.formats):
        done = subprocess.run([args.kerf, "bench", *benchmark(kv), *common], check=False, stdout=subprocess.PIPE)
        print(f"{kv}: exit status {done.returncode}", file=sys.stderr, flush=True)
        reports[kv] = None if done.returncode else json.loads(done.stdout)
    return reports


def compare(
    args: argparse.Namespace,
    outcomes: dict[str, Report | None],
    unit: str,
    peer: Callable[..., float],
    sizes: tuple[str, ...] = ("batch", "context"),
) -> None:
    """Time the peer on the reports' cases, print and save the ratios, and then fail if a format did.

    `sizes` names the fields of a result that make its case, which are the arguments of `peer`.
    """
    reports = {kv: report for kv, report in outcomes.items() if report}
    failed = [kv for kv in outcomes if kv not in reports]
    if reports:
        # Saved before the peer runs too, in case it fails.
        save(args.output, reports, failed)
        print_ratios(reports, unit, peer, sizes)
        save(args.output, reports, failed)
    if failed:
        sys.exit(f"kerf bench failed for {', '.join(failed)}")


def print_ratios(reports: dict[str, Report], unit: str, peer: Callable[..., float], sizes: tuple[str, ...]) -> None:
    """Add the peer's time and the speedup to each result, and print them as a table."""
    cases = [[r[size] for size in sizes] for r in next(iter(reports.values()))["results"]]
    peer_times = []
    for case in cases:
        peer_times.append(peer(*case))
        torch.cuda.empty_cache()

    width = 2 + max(map(len, [unit, *reports]))
    print(f"{unit:<{width}}" + "".join(f"{'x'.join(map(str, case)):>19}" for case in cases))
    print(f"{'peer':<{width}}" + "".join(f"{time:>11.3f}{'':8}" for time in peer_times))
    for kv, report in reports.items():
        for result, time in zip(report["results"], peer_times, strict=True):
            result[f"peer_{unit}"], result["speedup"] = time, time / result[unit]
        cells = "".join(f"{r[unit]:>11.3f} ({r['speedup']:.2f}x)" for r in report["results"])
        mean = statistics.geometric_mean(r["speedup"] for r in report["results"])
        print(f"{kv:<{width}}{cells}  geometric mean {mean:.2f}x")


def save(output: Path | None, reports: dict[str, Report], failed: list[str]) -> None:
    """Write the reports, with the peer's versions."""
    versions = {"torch": torch.__version__, "cudnn": torch.backends.cudnn.version()}
    write_json(output, {"version": 1, **versions, "reports": list(reports.values()), "failed": failed})
