"""Check the official OpenAI Python client and guidellm against a `kerf serve` that this starts on loopback.

It needs the packages `openai` and `guidellm`, and an instruction-tuned model.
"""

import argparse
import json
import math
import secrets
import subprocess
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import openai
from common import MODEL, kerf_flags, write_json
from serving import Server, started

CONTEXT = 1024
QUESTION: Any = [{"role": "user", "content": "What is the capital of France?"}]
GUIDELLM_REQUESTS, GUIDELLM_TOKENS = 8, 16

# The client marks all of /v1/completions so.
warnings.filterwarnings("ignore", "deprecated", DeprecationWarning)


def models(client: openai.OpenAI, model: str) -> None:
    """The model is listed, and can be looked up."""
    assert [entry.id for entry in client.models.list()] == [model]
    assert client.models.retrieve(model).id == model


def chat(client: openai.OpenAI, model: str) -> None:
    """A chat ends by itself, with the right answer."""
    answer = client.chat.completions.create(model=model, messages=QUESTION, temperature=0, max_completion_tokens=200)
    choice, usage = answer.choices[0], answer.usage
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop"), choice
    assert "Paris" in choice.message.content, choice
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens, usage


def streaming(client: openai.OpenAI, model: str) -> None:
    """The client's own accumulator gets from a stream what a plain request gets."""
    request = {"model": model, "messages": QUESTION, "temperature": 1, "seed": 3, "max_completion_tokens": 12}
    whole = client.chat.completions.create(**request)
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        text = "".join(event.delta for event in stream if event.type == "content.delta")
        joined = stream.current_completion_snapshot
    assert text == joined.choices[0].message.content == whole.choices[0].message.content, (text, whole)
    assert joined.choices[0].finish_reason == whole.choices[0].finish_reason, joined
    assert joined.usage.completion_tokens == whole.usage.completion_tokens, joined


def logprobs(client: openai.OpenAI, model: str) -> None:
    """Greedy tokens head their lists, and their bytes spell the answer."""
    choice = client.chat.completions.create(
        model=model, messages=QUESTION, temperature=0, max_completion_tokens=5, logprobs=True, top_logprobs=3
    ).choices[0]
    tokens = choice.logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens).decode() == choice.message.content, choice
    for token in tokens:
        assert len(token.top_logprobs) == 3 and token.top_logprobs[0].token == token.token, token
        assert 0 < sum(math.exp(top.logprob) for top in token.top_logprobs) <= 1.001, token


def choices(client: openai.OpenAI, model: str) -> None:
    """The n choices differ, and a seed repeats them."""
    request = {"model": model, "prompt": "Once upon a time", "n": 3, "temperature": 1, "seed": 1, "max_tokens": 8}
    texts = [choice.text for choice in client.completions.create(**request).choices]
    streamed = [""] * 3
    for chunk in client.completions.create(**request, stream=True):
        for choice in chunk.choices:
            streamed[choice.index] += choice.text
    assert streamed == texts and len(set(texts)) == 3, (texts, streamed)


def echo_and_stop(client: openai.OpenAI, model: str) -> None:
    """An echo scores the prompt, and a stop string is left out."""
    prompt = "1, 2, 3, 4,"
    request = {"model": model, "prompt": prompt, "temperature": 0, "max_tokens": 12}
    scored = client.completions.create(**request, echo=True, logprobs=1).choices[0]
    assert scored.text.startswith(prompt) and "".join(scored.logprobs.tokens) == scored.text, scored
    assert scored.logprobs.token_logprobs[0] is None and max(scored.logprobs.token_logprobs[1:]) <= 0, scored
    stopped = client.completions.create(**request, stop=[", 7"]).choices[0]
    assert (stopped.text, stopped.finish_reason) == (" 5, 6", "stop"), stopped


def cached_tokens(client: openai.OpenAI, model: str) -> None:
    """A repeated prompt hits the prefix cache, unless its salt differs."""

    def cached(salt: str) -> int:
        request = {"model": model, "prompt": list(range(100, 200)), "max_tokens": 1, "extra_body": {"cache_salt": salt}}
        return int(client.completions.create(**request).usage.prompt_tokens_details.cached_tokens)

    first, again, other = cached("a"), cached("a"), cached("b")
    assert first == other == 0 < again, (first, again, other)


def errors(client: openai.OpenAI, model: str) -> None:
    """Each refusal becomes the client's exception for it, and names its cause."""
    refusals: list[tuple[openai.OpenAI, dict[str, Any], Any, str]] = [
        (client.with_options(api_key="wrong"), {}, openai.AuthenticationError, "key"),
        (client, {"model": "another"}, openai.NotFoundError, "another"),
        (client, {"temperature": -1}, openai.BadRequestError, "temperature"),
        (client, {"response_format": {"type": "json_object"}}, openai.BadRequestError, "response_format"),
        (client, {"messages": [{"role": "user", "content": "a " * CONTEXT}]}, openai.BadRequestError, str(CONTEXT)),
    ]
    for sender, change, kind, cause in refusals:
        try:
            sender.chat.completions.create(**{"model": model, "messages": QUESTION, "max_tokens": 1, **change})
        except kind as error:
            assert cause in error.body["message"] and error.type, error
        else:
            raise AssertionError(f"{change} was accepted")


CHECKS = [models, chat, streaming, logprobs, choices, echo_and_stop, cached_tokens, errors]


def guidellm(server: Server, key: str, route: str) -> dict[str, int]:
    """Run a short benchmark on a route, and check that each request got all its tokens."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [
            *(sys.executable, "-m", "guidellm", "run", "--disable-console"),
            f"--backend=kind=openai_http,target={server.url},request_format={route},api_key={key}",
            "--profile=kind=concurrent,streams=4",
            f"--constraint=kind=max_requests,count={GUIDELLM_REQUESTS}",
            f"--data=kind=synthetic_text,prompt_tokens=32,output_tokens={GUIDELLM_TOKENS}",
            f"--output=kind=json,path={report}",
        ]
        subprocess.run(command, check=True, cwd=folder)
        requests = json.loads(report.read_text())["benchmarks"][0]["requests"]
    counts = {outcome: len(requests[outcome]) for outcome in ("successful", "errored", "incomplete")}
    assert counts == {"successful": GUIDELLM_REQUESTS, "errored": 0, "incomplete": 0}, requests["errored"] or counts
    for request in requests["successful"]:
        assert request["output_tokens"] == GUIDELLM_TOKENS and request["time_to_first_token_ms"] > 0, request
    return counts


def run(args: argparse.Namespace, server: Server, key: str) -> dict[str, Any]:
    """Run every check, and stop at the first that fails."""
    client = openai.OpenAI(base_url=server.url + "/v1", api_key=key, max_retries=0)
    for check in CHECKS:
        check(client, args.model)
        print(f"openai {check.__name__}: passed", flush=True)
    routes = {}
    for route in ("/v1/chat/completions", "/v1/completions"):
        routes[route] = guidellm(server, key, route)
        print(f"guidellm {route}: {routes[route]}", flush=True)
    return {"openai": [check.__name__ for check in CHECKS], "guidellm": routes}


def main() -> None:
    """Start a server with a key, and run the clients."""
    parser = kerf_flags(__doc__)
    parser.add_argument("--model", default=MODEL, help="a folder or a Hugging Face name")
    args, key = parser.parse_args(), secrets.token_urlsafe()
    with started([args.kerf, "serve", args.model, f"--max-model-len={CONTEXT}"], {"KERF_API_KEY": key}) as server:
        passed = run(args, server, key)
    versions = {name: version(name) for name in ("openai", "guidellm")}
    print(versions)
    write_json(args.output, {"version": 1, "model": args.model, "versions": versions, "passed": passed})


if __name__ == "__main__":
    main()
