"""The dimensions that `kerf bench --shape` names."""

from dataclasses import dataclass

# Every shape has these KV heads, and attention alone is timed with the query heads of the 8B one.
QUERY_HEADS, KV_HEADS, HEAD_DIM = 32, 8, 128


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
