"""What the scripts that measure quality share: long stages that keep their answers in a work folder."""

import argparse
import hashlib
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def run(args: argparse.Namespace, *command: object) -> str:
    words = [str(word) for word in command]
    print(" ".join(words), file=sys.stderr)
    done = subprocess.run(words, cwd=args.work, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)  # It has said why.
    return done.stdout


def stage(args: argparse.Namespace, name: str, measure: Callable[[], Any]) -> Any:
    path = args.work / f"{name}.json"
    if not path.exists():
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def describe(text: Path) -> Row:
    return {"name": text.name, "sha256": hashlib.sha256(text.read_bytes()).hexdigest()}


def absolute(path: str) -> Path:
    return Path(path).absolute()
