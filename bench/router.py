"""Put vllm-router over two replicas of `kerf serve` on loopback, and kill one of them under load.

It first compares the prefix hits of two routing policies. It needs the packages `openai` and `vllm-router`.
"""

import argparse
import itertools
import random
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import openai
from common import MODEL, kerf_flags, write_json
from serving import HOST, Server, free_port, started

WORDS = ["river", "stone", "cloud", "market", "winter", "garden", "engine", "letter", "island", "candle"]
DOCUMENTS, DOCUMENT_WORDS, QUESTIONS = 5, 100, 4
CLIENTS, ANSWER_TOKENS = 6, 8
PHASE_REQUESTS = 30
POLL_SECONDS = 0.01

# The client marks all of /v1/completions so.
warnings.filterwarnings("ignore", "deprecated", DeprecationWarning)


@dataclass
class Outcome:
    """One request, as its client saw it."""

    began: float
    ended: float = 0
    error: str = ""
    prompt_tokens: int = 0
    cached_tokens: int = 0


@contextmanager
def routed(policy: str, replicas: list[Server]) -> Iterator[openai.OpenAI]:
    """Run a router, and give a client of it that retries nothing itself."""
    command = [
        *(sys.executable, "-m", "vllm_router.launch_router", f"--policy={policy}"),
        *(f"--prometheus-host={HOST}", f"--prometheus-port={free_port()}"),
        *("--worker-urls", *(replica.url for replica in replicas)),
    ]
    with started(command) as router:
        yield openai.OpenAI(base_url=router.url + "/v1", api_key="none", max_retries=0, timeout=120)


def documents(seed: str) -> list[str]:
    """Return texts that share no prefix with one another, or with those of another seed."""
    words = random.Random(seed)
    return [" ".join(words.choices(WORDS, k=DOCUMENT_WORDS)) for _ in range(DOCUMENTS)]


def ask(client: openai.OpenAI, model: str, document: str, question: int) -> Outcome:
    """Stream an answer about a document. It succeeds only if all its tokens and its usage arrive."""
    outcome = Outcome(began=time.monotonic())
    try:
        *_, last = client.completions.create(
            model=model,
            prompt=f"{document}\nWord {question} of this list is",
            max_tokens=ANSWER_TOKENS,
            stream=True,
            stream_options={"include_usage": True},
            extra_body={"ignore_eos": True},
        )
        if not last.usage or last.usage.completion_tokens != ANSWER_TOKENS:
            raise ValueError("the stream was cut short")
        outcome.prompt_tokens = last.usage.prompt_tokens
        outcome.cached_tokens = last.usage.prompt_tokens_details.cached_tokens
    except Exception as error:  # A broken stream raises the transport's errors, not just the client's.
        outcome.error = f"{type(error).__name__}: {error}"
    outcome.ended = time.monotonic()
    return outcome


def summary(outcomes: list[Outcome]) -> dict[str, Any]:
    """Count successes, errors by their text, and tokens."""
    return {
        "requests": len(outcomes),
        "succeeded": sum(not outcome.error for outcome in outcomes),
        "errors": dict(Counter(outcome.error for outcome in outcomes if outcome.error)),
        "prompt_tokens": sum(outcome.prompt_tokens for outcome in outcomes),
        "cached_tokens": sum(outcome.cached_tokens for outcome in outcomes),
    }


def prefix_hits(policy: str, replicas: list[Server], model: str) -> dict[str, Any]:
    """Ask questions about all documents at once, and check the hits against the replicas' own counters."""

    def counters(name: str) -> list[float]:
        return [replica.metric(name) for replica in replicas]

    def session(document: str) -> list[Outcome]:
        return [ask(client, model, document, question) for question in range(QUESTIONS)]

    hits, served = sum(counters("vllm:prefix_cache_hits_total")), counters("vllm:generation_tokens_total")
    with routed(policy, replicas) as client, ThreadPoolExecutor(DOCUMENTS) as pool:
        result = summary(list(itertools.chain.from_iterable(pool.map(session, documents(policy)))))
    assert sum(counters("vllm:prefix_cache_hits_total")) - hits == result["cached_tokens"], result
    shares = [
        int(now - then) // ANSWER_TOKENS
        for now, then in zip(counters("vllm:generation_tokens_total"), served, strict=True)
    ]
    return result | {"by_replica": shares}


def failover(replicas: list[Server], model: str) -> dict[str, Any]:
    """Keep clients busy, kill a replica that has requests running, and sort the requests by that moment."""
    texts, numbers, stop = documents("failover"), itertools.count(), threading.Event()
    outcomes: list[Outcome] = []

    def work(client: openai.OpenAI) -> None:
        while not stop.is_set():
            number = next(numbers)
            outcomes.append(ask(client, model, texts[number % len(texts)], number))

    with routed("cache_aware", replicas) as client, ThreadPoolExecutor(CLIENTS) as pool:
        for _ in range(CLIENTS):
            pool.submit(work, client)
        try:
            victim = None
            while not victim:
                time.sleep(POLL_SECONDS)
                if len(outcomes) >= PHASE_REQUESTS:
                    victim = next((r for r in replicas if r.metric("vllm:num_requests_running")), None)
            killed = time.monotonic()
            victim.process.kill()
            while sum(outcome.began > killed for outcome in outcomes) < PHASE_REQUESTS:
                time.sleep(POLL_SECONDS)
        finally:
            stop.set()
    return {
        "before": summary([outcome for outcome in outcomes if outcome.ended < killed]),
        "during": summary([outcome for outcome in outcomes if outcome.began <= killed <= outcome.ended]),
        "after": summary([outcome for outcome in outcomes if outcome.began > killed]),
    }


def measure(args: argparse.Namespace) -> dict[str, Any]:
    """Return a summary for each policy, and for each phase of the failover."""
    serve = [args.kerf, "serve", args.model, "--device=cpu", "--threads=1", "--max-model-len=1024", "--kv-memory=1GiB"]
    with started(serve) as first, started(serve) as second:
        hits = {policy: prefix_hits(policy, [first, second], args.model) for policy in ("round_robin", "cache_aware")}
        return hits | failover([first, second], args.model)


def main() -> None:
    """Print and save the counts. Only requests that were under way at the kill may fail."""
    parser = kerf_flags(__doc__)
    parser.add_argument("--model", default=MODEL, help="a folder or a Hugging Face name")
    args = parser.parse_args()
    results = measure(args)
    for name, r in results.items():
        hits = f"{r['cached_tokens']} of {r['prompt_tokens']} prompt tokens cached"
        split = [f"by replica {r['by_replica']}"] if "by_replica" in r else []
        print(f"{name:<12}{r['succeeded']:>3} of {r['requests']:>2} succeeded, {hits}", *split, *r["errors"], sep="; ")
    write_json(
        args.output, {"version": 1, "model": args.model, "vllm-router": version("vllm-router"), "results": results}
    )
    if failed := [name for name, result in results.items() if result["errors"] and name != "during"]:
        sys.exit(f"requests failed in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
