"""Trains a small Llama on the bytes of a text, with a tensor train for each projection, and exports it for Kerf.

python python/examples/train_trains.py book.txt -o trained
kerf run trained "It was" --raw --rank 4
kerf eval trained --text trained/held_out.txt --rank auto

It needs torch, safetensors and tokenizers, and uses a GPU if there is one.
"""

import argparse
import itertools
import json
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch import Tensor, nn
from torch.nn import functional

RANKS = [1, 2, 4, 8, 16]
VOCAB = 256
HEAD_DIM = 64
ROPE_THETA = 10000.0
NORM_EPS = 1e-5
# In a mixed step, so many ranks are drawn, and the positions take them in turn.
MIXED_RANKS = 8
WARMUP_STEPS = 30
REPORTS = 4


@dataclass(frozen=True)
class Sizes:
    """Widths are powers of two."""

    layers: int = 4
    hidden: int = 256
    intermediate: int = 512
    heads: int = 4
    context: int = 256


def modes(width: int) -> list[int]:
    return [1 << (width.bit_length() - 1 + k) // 3 for k in range(3)]


class Train(nn.Module):
    """A linear layer of three cores, each [left bond, output digit, input digit, right bond]."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.modes = {"in": modes(inputs), "out": modes(outputs)}
        # Later places of a bond start smaller, so that every rank starts with a matrix of a useful size.
        fading = torch.arange(1, RANKS[-1] + 1) ** -0.25
        bonds = [torch.ones(1), fading, fading, torch.ones(1)]
        deviation = (fading.pow(4).sum() * math.sqrt(inputs)) ** (-1 / 3)
        self.cores = nn.ParameterList(
            deviation * left[:, None, None, None] * torch.randn(len(left), o, i, len(right)) * right
            for left, o, i, right in zip(bonds, modes(outputs), modes(inputs), bonds[1:], strict=False)
        )

    def forward(self, x: Tensor, kept: Tensor) -> Tensor:
        """Position t uses the leading places of each bond that kept[t % len(kept)] marks."""
        first, middle, last = self.cores
        front = torch.einsum("goia,apjb->goipjb", first * kept[:, None, None], middle)
        # With many tokens and small widths, building the matrix costs less than the chain.
        matrices = torch.einsum("goipjb,gbqk->gopqijk", front, last[..., 0] * kept[..., None, None])
        matrices = matrices.reshape(len(kept), -1, x.shape[-1])
        return torch.einsum("ngi,goi->ngo", x.reshape(-1, len(kept), x.shape[-1]), matrices).reshape(*x.shape[:2], -1)


class Layer(nn.Module):
    """Its parameters have the names that a Llama checkpoint gives them."""

    def __init__(self, sizes: Sizes, dropout: float) -> None:
        super().__init__()
        hidden, heads, wide = sizes.hidden, sizes.heads * HEAD_DIM, sizes.intermediate
        self.input_layernorm = nn.RMSNorm(hidden, NORM_EPS)
        self.self_attn = nn.ModuleDict({f"{name}_proj": Train(hidden, heads) for name in "qkv"})
        self.self_attn["o_proj"] = Train(heads, hidden)
        self.post_attention_layernorm = nn.RMSNorm(hidden, NORM_EPS)
        self.mlp = nn.ModuleDict({f"{name}_proj": Train(hidden, wide) for name in ("gate", "up")})
        self.mlp["down_proj"] = Train(wide, hidden)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, kept: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        normed = self.input_layernorm(x)
        q, k, v = (
            self.self_attn[f"{n}_proj"](normed, kept).unflatten(2, (-1, HEAD_DIM)).transpose(1, 2) for n in "qkv"
        )
        q, k = (y * cos + y.roll(HEAD_DIM // 2, -1) * sin for y in (q, k))
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + self.dropout(self.self_attn["o_proj"](attended, kept))
        normed = self.post_attention_layernorm(x)
        gated = functional.silu(self.mlp["gate_proj"](normed, kept)) * self.mlp["up_proj"](normed, kept)
        return x + self.dropout(self.mlp["down_proj"](gated, kept))


class Llama(nn.Module):
    def __init__(self, sizes: Sizes, dropout: float = 0.0) -> None:
        super().__init__()
        self.sizes = sizes
        self.embed_tokens = nn.Embedding(VOCAB, sizes.hidden)
        self.layers = nn.ModuleList(Layer(sizes, dropout) for _ in range(sizes.layers))
        self.norm = nn.RMSNorm(sizes.hidden, NORM_EPS)
        self.head = nn.Linear(sizes.hidden, VOCAB, bias=False)

    def forward(self, tokens: Tensor, ranks: Tensor) -> Tensor:
        """Returns logits. The positions take the ranks in turn, whose number must divide theirs."""
        device = tokens.device
        kept = (torch.arange(RANKS[-1], device=device) < ranks[:, None]).float()
        frequencies = torch.exp(-math.log(ROPE_THETA) / HEAD_DIM * torch.arange(0, HEAD_DIM, 2, device=device))
        angles = torch.arange(tokens.shape[1], device=device)[:, None] * frequencies
        cos, sin = angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], 1)
        x = self.embed_tokens(tokens)
        for layer in self.layers:
            x = layer(x, kept, cos, sin)
        return self.head(self.norm(x))


def byte_tokenizer() -> Tokenizer:
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: i for i, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def export(model: Llama, folder: Path) -> None:
    """Writes the config and the weights, in the layout of docs/ranks.md."""
    sizes = model.sizes
    trains = {name: m.modes | {"replaces": True} for name, m in model.named_modules(prefix="model") if type(m) is Train}
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": sizes.layers,
        "hidden_size": sizes.hidden,
        "intermediate_size": sizes.intermediate,
        "num_attention_heads": sizes.heads,
        "head_dim": HEAD_DIM,
        "vocab_size": VOCAB,
        "max_position_embeddings": sizes.context,
        "rms_norm_eps": NORM_EPS,
        "rope_theta": ROPE_THETA,
        "tie_word_embeddings": False,
        "kerf": {"version": 1, "ranks": RANKS, "trains": trains},
    }
    tensors = model.state_dict(prefix="model.") | {f"{name}.weight": torch.empty(0) for name in trains}
    tensors["lm_head.weight"] = tensors.pop("model.head.weight")
    save_file({name: tensor.bfloat16().cpu() for name, tensor in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config) + "\n")


def loss_of(model: Llama, windows: Tensor, ranks: Tensor) -> Tensor:
    with torch.autocast("cuda", torch.bfloat16, enabled=windows.is_cuda, cache_enabled=False):
        logits = model(windows[:, :-1], ranks)
    return functional.cross_entropy(logits.flatten(0, 1).float(), windows[:, 1:].flatten())


@torch.no_grad()
def perplexities(model: Llama, windows: Tensor) -> str:
    """Measures each rank on up to 64 of the windows that do not overlap."""
    model.eval()
    windows = windows[:: max(model.sizes.context, len(windows) // 64)]
    losses = [loss_of(model, windows, torch.tensor([rank], device=windows.device)) for rank in RANKS]
    model.train()
    return " ".join(f"{loss.exp():.2f}" for loss in losses)


def as_graph(step: Callable[[], None]) -> Callable[[], None]:
    """A step is thousands of small kernels, which a GPU runs far sooner than Python launches them."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


def fit(model: Llama, seen: Tensor, unseen: Tensor, args: argparse.Namespace) -> None:
    """The texts are given as all their windows."""
    began, reported = time.monotonic(), 0
    rate, windows = torch.zeros((), device=seen.device), seen[torch.zeros(args.batch, dtype=torch.long)]
    ranks = torch.ones(MIXED_RANKS, device=seen.device)
    optimizer = torch.optim.AdamW(model.parameters(), rate, betas=(0.9, 0.98), fused=True, capturable=seen.is_cuda)

    def step() -> None:
        optimizer.zero_grad()
        loss_of(model, windows, ranks).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    run = as_graph(step) if seen.is_cuda else step
    for steps in itertools.count(1):
        spent = (time.monotonic() - began) / args.seconds
        drawn = random.choices(RANKS, k=MIXED_RANKS if random.random() < args.mixed else 1)
        ranks.copy_(torch.tensor(drawn))
        windows.copy_(seen[torch.randint(len(seen), (args.batch,))])
        rate.fill_(args.rate * min(steps / WARMUP_STEPS, max(0, 1 - spent)))
        run()
        if int(spent * REPORTS) > reported:
            reported = int(spent * REPORTS)
            report = f"{perplexities(model, seen)} seen, {perplexities(model, unseen)} held out"
            print(f"step {steps}: perplexity at ranks {RANKS}: {report}", flush=True)
        if spent >= 1:
            return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="UTF-8 text, of which the last twentieth is held out")
    parser.add_argument("-o", "--output", type=Path, required=True, help="a new or empty folder")
    parser.add_argument("--seconds", type=float, default=42, help="time to train for; a CPU needs an hour or more")
    parser.add_argument("--batch", type=int, default=64, help="windows in a step")
    parser.add_argument("--rate", type=float, default=0.015, help="the highest learning rate")
    parser.add_argument("--dropout", type=float, default=0.05)
    parser.add_argument("--mixed", type=float, default=0.5, help="the share of steps whose tokens differ in rank")
    args = parser.parse_args()
    if not (args.seconds > 0 and args.batch > 0 and args.rate > 0 and 0 <= args.dropout < 1 and 0 <= args.mixed <= 1):
        parser.error("--seconds, --batch and --rate must be positive, and --dropout and --mixed from 0 to 1")
    sizes, tokenizer = Sizes(), byte_tokenizer()
    try:
        text = args.text.read_text(encoding="utf-8-sig").rstrip()
        if len(text) <= 20 * sizes.context + 20:
            parser.error(f"{args.text} has {len(text)} characters, and needs more than {20 * sizes.context + 20}")
        args.output.mkdir(parents=True, exist_ok=True)
        if any(args.output.iterdir()):
            parser.error(f"{args.output} is not empty")
    except UnicodeDecodeError:
        parser.error(f"{args.text} is not UTF-8 text")
    except OSError as error:
        parser.error(str(error))

    random.seed(0)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cut = len(text) - len(text) // 20
    seen, unseen = (torch.tensor(tokenizer.encode(part).ids, device=device) for part in (text[:cut], text[cut:]))
    model = Llama(sizes, args.dropout).to(device)
    fit(model, seen.unfold(0, sizes.context + 1, 1), unseen.unfold(0, sizes.context + 1, 1), args)
    tokenizer.save(str(args.output / "tokenizer.json"))
    (args.output / "held_out.txt").write_text(text[cut:], encoding="utf-8")
    export(model, args.output)


if __name__ == "__main__":
    main()
