"""The dimensions that `kerf bench --shape` names. Both have 8 KV heads of 128 channels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """A dense decoder's dimensions."""

    layers: int
    hidden: int
    intermediate: int
    heads: int
    vocab: int
    tied_head: bool
    head_norms: bool = False


SHAPES = {
    "llama-3.1-8b": Shape(layers=32, hidden=4096, intermediate=14336, heads=32, vocab=128256, tied_head=False),
    "qwen3-0.6b": Shape(
        layers=28, hidden=1024, intermediate=3072, heads=16, vocab=151936, tied_head=True, head_norms=True
    ),
}
