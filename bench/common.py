"""What all the scripts share: their flags, running Kerf, and the file of figures. It needs no package."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def new_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser that keeps a description's lines, and leaves the flags of other programs alone."""
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )


def kerf_flags(description: str | None) -> argparse.ArgumentParser:
    """Return a parser for a script that runs Kerf and saves figures."""
    parser = new_parser(description)
    parser.add_argument("--kerf", default="bin/kerf", help="the kerf binary")
    parser.add_argument("--output", type=Path, help="a file for the figures, as JSON")
    return parser


def names(text: str) -> list[str]:
    """Return the entries of a flag that separates them by commas."""
    return text.replace(" ", "").split(",")


def answers(command: list[str], batch: list[dict[str, Any]] | None = None) -> list[dict[str, Any]]:
    """Return the lines of a `kerf run --json`, to which a batch of prompts may be added."""
    prompts = "".join(json.dumps(line) + "\n" for line in batch or [])
    flags = ["--batch=-"] if batch else []
    done = subprocess.run([*command, *flags], input=prompts.encode(), capture_output=True, check=False)
    if done.returncode:
        sys.exit(f"kerf failed: {done.stderr.decode(errors='replace').strip()}")
    return [json.loads(line) for line in done.stdout.splitlines()]


def write_json(output: Path | None, figures: dict[str, Any]) -> None:
    """Write the figures atomically, if a file was asked for."""
    if output:
        scratch = output.with_name(output.name + ".part")
        scratch.write_text(json.dumps(figures, indent=1) + "\n")
        scratch.replace(output)
