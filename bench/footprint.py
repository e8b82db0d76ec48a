"""Measure the tokens that Kerf's cache holds, its time to the first token, and its host memory while loading.

It writes seeded checkpoints into a temporary folder, and needs 16 GB there for the 8B one.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import checkpoint
from common import kerf_flags, write_json
from shapes import SHAPES

STARTS = 5
POLL_SECONDS = 0.005
MIB = 1 << 20


def capacity(args: argparse.Namespace) -> dict[str, Any]:
    """Return the tokens that the 8B shape holds in 32k contexts, with bf16 pages and with vq4."""
    command = [args.kerf, "bench", "capacity", f"--device={args.device}", "--max-model-len=32768", "--json"]
    if args.kv_memory:
        command.append(f"--kv-memory={args.kv_memory}")
    reports = [json.loads(subprocess.check_output([*command, f"--kv={kv}"])) for kv in ("bf16", "vq4")]
    exact, compressed = (report["results"][0] for report in reports)
    ratio = compressed["tokens"] / exact["tokens"]
    return {"device": reports[0]["device"], "results": [exact, compressed], "ratio": ratio}


def first_token_seconds(command: list[str]) -> float:
    """Return the time from starting a command to its first byte of output."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        assert process.stdout
        process.stdout.read(1)
        seconds = time.perf_counter() - began
        finish(process)
    return seconds


def finish(process: subprocess.Popen[bytes]) -> None:
    """Wait for Kerf, and stop with its message if it failed."""
    _, log = process.communicate()
    if process.returncode:
        sys.exit(log.decode(errors="replace"))


def resident_bytes(pid: int, folder: Path) -> tuple[int, int]:
    """Return a process's anonymous memory, and all that is resident but the folder's files.

    The second includes pinned memory, however the driver maps it, and the code of libraries.
    """
    anonymous, beyond, in_folder = 0, 0, False
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        field, value, *_ = line.split()
        if not field.endswith(":"):
            in_folder = str(folder) in line
        elif field == "Anonymous:":
            anonymous += 1024 * int(value)
        elif field == "Rss:" and not in_folder:
            beyond += 1024 * int(value)
    return anonymous, beyond


def peak_memory(command: list[str], folder: Path) -> dict[str, float]:
    """Return the peaks of resident_bytes over a run."""
    samples = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            try:
                samples.append(resident_bytes(process.pid, folder))
            except (ProcessLookupError, PermissionError):  # It is on its way out.
                break
            time.sleep(POLL_SECONDS)
        finish(process)
    anonymous, beyond = (max(column) / MIB for column in zip(*samples, strict=True))
    return {"peak_anonymous_mib": anonymous, "peak_beyond_checkpoint_mib": beyond}


def loading(args: argparse.Namespace, shape: str) -> dict[str, Any]:
    """Return the start-up figures of `kerf run` on a checkpoint. An untimed run warms the driver's kernel cache."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        checkpoint.write(folder, SHAPES[shape])
        command = [args.kerf, "run", str(folder), "Why is the sky blue?", f"--device={args.device}", "--max-tokens=64"]
        cold = first_token_seconds(command)
        seconds = [first_token_seconds(command) for _ in range(args.starts)]
        return {
            "shape": shape,
            "checkpoint_bytes": sum(file.stat().st_size for file in folder.iterdir()),
            "first_token_seconds": statistics.median(seconds),
            "all_seconds": seconds,
            "warm_up_seconds": cold,
            **peak_memory(command, folder),
        }


def main() -> None:
    """Measure, and print the figures as JSON."""
    parser = kerf_flags(__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--shapes", nargs="*", choices=SHAPES, default=[*SHAPES], help="the checkpoints to load")
    parser.add_argument("--starts", type=int, default=STARTS, help="timed starts of each checkpoint")
    parser.add_argument("--kv-memory", help="memory for the 8B cache (default: what is free)")
    args = parser.parse_args()
    if args.starts < 1:
        parser.error("--starts must be at least 1")
    figures = {"version": 1, "capacity": capacity(args), "loading": [loading(args, shape) for shape in args.shapes]}
    print(json.dumps(figures, indent=1))
    write_json(args.output, figures)


if __name__ == "__main__":
    main()
