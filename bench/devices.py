"""Compare `kerf run` on the GPU with the CPU, on prompts of seeded token ids.

Greedy runs part ways at the first near tie, so each is compared up to that token.
There the two devices' best log-probabilities must still agree, which shows that it
was a near tie. Other flags, such as --rank, go to `kerf run`.
"""

import argparse
import json
import random
import statistics
import sys
from pathlib import Path
from typing import Any

from common import answers, names, new_parser

PROMPT_LENGTHS = (1, 2, 15, 16, 17, 63, 64, 65, 100, 257, 700, 1500)
NEW_TOKENS = 64


def generate(args: argparse.Namespace, prompts: list[dict[str, Any]], kv: str, device: str) -> list[dict[str, Any]]:
    """Return Kerf's greedy continuation of each prompt."""
    command = [args.kerf, "run", args.model, "--json", "--kv", kv, "--device", device]
    command += ["--temperature", "0", "--ignore-eos", "--max-tokens", str(NEW_TOKENS), *args.flags]
    return answers(command, prompts)


def differences(cpu: dict[str, Any], gpu: dict[str, Any]) -> list[float]:
    """Return the differences in log-probability for as long as the contexts are equal."""
    found = []
    for i, (ours, theirs) in enumerate(zip(cpu["logprobs"], gpu["logprobs"], strict=True)):
        found.append(abs(ours - theirs))
        if cpu["tokens"][i] != gpu["tokens"][i]:
            break
    return found


def main() -> None:
    """Print a line for each format, and fail if one is past the tolerance."""
    parser = new_parser(__doc__)
    parser.add_argument("model", help="a folder")
    parser.add_argument("--kerf", default="bin/kerf", help="the kerf binary")
    parser.add_argument("--formats", default="f16,bf16,fp8,int8,int4,tq4,tq3,tq2,vq4,vq3.5,vq3,vq2.5,vq2")
    parser.add_argument("--tolerance", type=float, default=0.05, help="for the mean difference")
    args, flags = parser.parse_known_args()
    args.flags = flags

    config = json.loads((Path(args.model) / "config.json").read_bytes())
    vocab, context = config["vocab_size"], config["max_position_embeddings"] - NEW_TOKENS
    seeded = random.Random(1)
    lengths = [length for length in PROMPT_LENGTHS if length < context]
    prompts = [{"prompt": seeded.choices(range(vocab), k=length)} for length in lengths]
    worst_mean = 0.0
    for kv in names(args.formats):
        pairs = list(zip(generate(args, prompts, kv, "cpu"), generate(args, prompts, kv, "cuda"), strict=True))
        found = [d for cpu, gpu in pairs for d in differences(cpu, gpu)]
        equal = sum(cpu["tokens"] == gpu["tokens"] for cpu, gpu in pairs)
        mean = statistics.fmean(found)
        worst_mean = max(worst_mean, mean)
        print(
            f"{kv:5} {equal} of {len(pairs)} runs equal; over {len(found)} tokens, "
            f"log-probabilities differ by {mean:.4f} on average and {max(found):.4f} at most"
        )
    sys.exit(worst_mean > args.tolerance)


if __name__ == "__main__":
    main()
