"""Takes eviction's score apart in PyTorch, for a Llama model with plain RoPE, and prints JSON.

python bench/centres.py Isaac.Newton-Opticks.txt > bench/results/centres.json

Centres come from the start of the text, and the window from its middle. For each of the window's last
rounds, a rule prunes the dense cache once, and the round's tokens are predicted from what it keeps.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, scaled_dot_product_attention
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

SINK, ROUND, ROUNDS, CALIBRATION = 16, 128, 4, 1024
DISTANCES = [32, 256, 1024, 4096]
WORDS = ["anchor", "basil", "camel", "dragon", "eagle", "flute", "garlic", "helmet"]
WORDS += ["ivory", "jungle", "kettle", "lemon", "maple", "nurse", "olive", "panda"]

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Rule:
    budget: int = 1024
    by: str = "centres"
    recent: int = 32
    horizon: int = 65536
    series: bool = True
    norms: bool = True
    standard: bool = True
    own_centres: bool = False


def rules() -> list[Rule]:
    """Return the window first at each budget."""
    plain, half = Rule(), Rule(recent=512)
    chosen = [Rule(by="recent"), Rule(by="random"), Rule(by="oracle"), plain, Rule(recent=256), half, Rule(recent=768)]
    for base in plain, half:
        chosen += [replace(base, norms=False), replace(base, series=False), replace(base, standard=False)]
        chosen += [replace(base, horizon=128), replace(base, own_centres=True)]
    for budget in 256, 4096:
        chosen += [Rule(budget, by="recent"), Rule(budget), Rule(budget, recent=budget // 2)]
    return chosen


def pairs(x: Tensor) -> Tensor:
    return torch.complex(*x.chunk(2, -1))


def channels(z: Tensor) -> Tensor:
    return torch.cat([z.real, z.imag], -1)


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    return scaled_dot_product_attention(q[None], k[None], v[None], mask, is_causal=mask is None, enable_gqa=True)[0]


class Study:
    def __init__(self, name: str, text: str, context: int) -> None:
        self.attend: Attend = lambda _, q, k, v: attention(q, k, v)
        AttentionInterface.register("study", self.hook)
        self.model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="study")
        self.tokenizer = AutoTokenizer.from_pretrained(name)
        self.first = context - ROUNDS * ROUND
        self.calibrated = [self.centres(q) for q, _, _ in self.capture(self.encode(text[20000:40000])[:CALIBRATION])[0]]
        self.tokens, self.needles = self.plant(self.encode(text[len(text) // 2 :][: 8 * context]), context)
        self.layers, self.exact = self.capture(self.tokens)
        self.own = [self.centres(q) for q, _, _ in self.layers]

    def hook(self, module: Any, q: Tensor, k: Tensor, v: Tensor, *_: Any, **__: Any) -> tuple[Tensor, None]:
        return self.attend(module.layer_idx, q[0], k[0], v[0]).transpose(0, 1)[None], None

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False).input_ids)

    def plant(self, text: list[int], context: int) -> tuple[list[int], Tensor]:
        """Return the window, with needles in its first half, and the positions of their answers."""
        tokens, answers, gap = [], [], context // 2 // len(WORDS)
        for i, word in enumerate(WORDS):
            tokens += text[i * gap : (i + 1) * gap] + self.encode(f"\nThe password is {word} {WORDS[i - 5]}")
            answers.append(len(tokens) - 1)
            tokens += self.encode(".\n")
        return (tokens + text[len(WORDS) * gap :])[:context], torch.tensor(answers)

    def predict(self, tokens: list[int], start: int, attend: Attend) -> Tensor:
        self.attend, positions = attend, torch.arange(start, start + len(tokens))
        out = self.model(
            torch.tensor([tokens]), position_ids=positions[None], logits_to_keep=ROUNDS * ROUND, use_cache=False
        )
        return torch.log_softmax(out.logits[0], -1)

    def capture(self, tokens: list[int]) -> tuple[list[tuple[Tensor, Tensor, Tensor]], Tensor]:
        layers = []

        def attend(_: int, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            layers.append((q.contiguous(), k.contiguous(), v.contiguous()))
            return attention(*layers[-1])

        return layers, self.predict(tokens, 0, attend)

    def turns(self, positions: Tensor) -> Tensor:
        angles = positions.double()[:, None] * self.model.model.rotary_emb.inv_freq.double()
        return torch.polar(torch.ones_like(angles), angles).cfloat()

    def centres(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the mean length of each head's pairs, before RoPE."""
        z = (pairs(q) * self.turns(-torch.arange(q.shape[1])))[:, SINK:]
        return z.mean(1), z.abs().mean(1)

    def weights(self, layer: int, rows: Tensor) -> Tensor:
        """Return the dense attention of some rows, as [KV head][query][row][key]."""
        q, k, _ = self.layers[layer]
        scores = q[:, rows].unflatten(0, (len(k), -1)) @ k[:, None].mT * q.shape[-1] ** -0.5
        return scores.masked_fill(torch.arange(k.shape[1]) > rows[:, None], -torch.inf).softmax(-1)

    def scores(self, rule: Rule, layer: int, now: int) -> Tensor:
        keys = self.layers[layer][1][:, SINK : now - rule.recent]
        if rule.by == "recent":
            return torch.arange(keys.shape[1]).expand(len(keys), -1)
        if rule.by == "random":
            return torch.rand(keys.shape[:2])
        if rule.by == "oracle":
            return self.weights(layer, torch.arange(now, now + ROUND, 2)).sum((1, 2))[:, SINK : now - rule.recent]
        mean, length = (self.own if rule.own_centres else self.calibrated)[layer]
        query = channels(mean * self.turns(now + 2 ** torch.arange(rule.horizon.bit_length())).mean(0))
        scores = rule.series * query.unflatten(0, (len(keys), -1)) @ keys.mT
        scores += rule.norms * (length - mean.abs()).unflatten(0, (len(keys), -1)) @ pairs(keys).abs().mT
        if rule.standard:
            scores = (scores - scores.mean(-1, keepdim=True)) / scores.std(-1, keepdim=True)
        return scores.amax(1)

    def keep(self, rule: Rule, layer: int, now: int) -> Tensor:
        best = SINK + self.scores(rule, layer, now).topk(rule.budget - SINK - rule.recent).indices
        spared = torch.cat([torch.arange(SINK), torch.arange(now - rule.recent, now)])
        return torch.cat([best, spared.expand(len(best), -1)], 1)

    def measure(self, rule: Rule) -> tuple[Tensor, dict[str, float]]:
        """Return each token's KL, and the kept shares of the latest 256 tokens and of the needles' answers."""
        latest, needles = [], []
        mask = torch.ones(ROUND, rule.budget + ROUND).tril(rule.budget).bool()

        def attend(layer: int, *qkv: Tensor) -> Tensor:
            out = []
            for i, (q, k, v) in enumerate(zip(*(x.split(ROUND, 1) for x in qkv), strict=True)):
                now = self.first + i * ROUND
                kept = self.keep(rule, layer, now)
                latest.append((kept >= now - 256).sum() / 256 / len(kept))
                needles.append(torch.isin(kept, self.needles).sum() / len(self.needles) / len(kept))
                old_k, old_v = (x.take_along_dim(kept[..., None], 1) for x in self.layers[layer][1:])
                out.append(attention(q, torch.cat([old_k, k], 1), torch.cat([old_v, v], 1), mask))
            return torch.cat(out, 1)

        got = self.predict(self.tokens[self.first :], self.first, attend)
        kept = {"latest_kept": float(torch.stack(latest).mean()), "needles_kept": float(torch.stack(needles).mean())}
        return (self.exact.exp() * (self.exact - got)).sum(-1), kept

    def premise(self) -> dict[str, Any]:
        concentration = torch.cat([mean.abs().sum(-1) / length.sum(-1) for mean, length in self.calibrated])
        agreement = [
            cosine_similarity(channels(a), channels(b))
            for (a, _), (b, _) in zip(self.calibrated, self.own, strict=True)
        ]
        rows = torch.arange(self.first, len(self.tokens), 8)
        weights = torch.stack([self.weights(layer, rows).mean((0, 1)) for layer in range(len(self.layers))]).mean(0)
        distance = rows[:, None] - torch.arange(SINK, len(self.tokens))
        return {
            "concentration_deciles_1_5_9": concentration.quantile(torch.tensor([0.1, 0.5, 0.9])).tolist(),
            "heads_above_0.95": float((concentration > 0.95).float().mean()),
            "median_cosine_with_own_centres": float(torch.cat(agreement).median()),
            "attention_on_sink": float(weights[:, :SINK].sum(-1).mean()),
            "attention_within": {d: float((weights[:, SINK:] * (distance < d)).sum(-1).mean()) for d in DISTANCES},
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--context", type=int, default=8192)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.manual_seed(1)
    study, rows = Study(args.model, args.text.read_text(), args.context), []
    for rule in rules():
        kl, kept = study.measure(rule)
        if rule.by == "recent":
            window = kl
        gap = {
            "over_window": float((kl - window).mean()),
            "over_window_error": float((kl - window).std() / len(kl) ** 0.5),
        }
        rows.append(asdict(rule) | {"kl": float(kl.mean())} | gap | kept)
    head = {"version": 1, "model": args.model, "text": args.text.name, "context": args.context}
    print(json.dumps(head | study.premise() | {"rules": rows}, indent=1))


if __name__ == "__main__":
    main()
