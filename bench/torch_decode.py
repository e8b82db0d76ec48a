"""Time the decode op of the PyTorch package beside cuDNN's dense attention and FlashInfer's paged kernels.

All get the same random queries, keys and values, and the paged ones the same shuffled block tables.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import flashinfer_peer
import torch
from common import names, new_parser, write_json
from flashinfer_peer import PAGE_TOKENS
from peer import Report, gaussian, graph_seconds, sizes
from shapes import HEAD_DIM, KV_HEADS, QUERY_HEADS
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import kerf

# Separate caches keep one call from finding the last one's data in L2.
LAYERS = 4
ROUNDS = 4

# Attends to one layer.
Attend = Callable[[int], torch.Tensor]


def microseconds(work: Callable[[int], object]) -> float:
    """Return the time of one layer's call, replayed from a graph."""
    return graph_seconds(lambda: [work(layer) for layer in [*range(LAYERS)] * ROUNDS]) * 1e6 / (LAYERS * ROUNDS)


class Case:
    """A batch of equal sequences. Keys and values are [sequence][token][KV head][channel]."""

    def __init__(self, batch: int, context: int) -> None:
        self.batch, self.context = batch, context
        self.queries = gaussian(batch, QUERY_HEADS, HEAD_DIM)
        self.keys, self.values = gaussian(2, batch, context, KV_HEADS, HEAD_DIM)
        self.tables = torch.randperm(batch * context // PAGE_TOKENS, device="cuda").int().view(batch, -1)
        queries = self.queries[-1].view(KV_HEADS, -1, HEAD_DIM).float()
        scores = torch.einsum("hgc,thc->hgt", queries, self.keys[-1].float()) * HEAD_DIM**-0.5
        self.last = torch.einsum("hgt,thc->hgc", scores.softmax(-1), self.values[-1].float()).flatten()

    def measure(self, attend: Attend) -> Report:
        """Return the time of a call, and the relative error of the last sequence's result."""
        error = (attend(0)[-1].flatten() - self.last).norm() / self.last.norm()
        return {"microseconds": microseconds(attend), "error": error.item()}

    def cudnn(self) -> Report:
        """Time SDPA on a dense bf16 cache."""
        caches = [[x.transpose(1, 2).contiguous() for x in (self.keys, self.values)] for _ in range(LAYERS)]
        queries = self.queries[:, :, None]
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return self.measure(lambda layer: scaled_dot_product_attention(queries, *caches[layer], enable_gqa=True))

    def flashinfer(self, kernel: str, dtype: torch.dtype) -> Report:
        """Time one of FlashInfer's kernels."""
        both = torch.stack([x.view(-1, PAGE_TOKENS, KV_HEADS, HEAD_DIM) for x in (self.keys, self.values)], 1)
        pages = both[self.tables.flatten().argsort()].transpose(2, 3).contiguous().to(dtype)
        layers, decode = [pages.clone() for _ in range(LAYERS)], getattr(flashinfer_peer, kernel)(self.tables, dtype)
        return self.measure(lambda layer: decode(self.queries, layers[layer]))

    def kerf(self, kernels: Path, kv: str) -> Report:
        """Time decode, and the other ops of a decode step. The last token fills a page, and the one before does not."""
        shape = {"heads": QUERY_HEADS, "kv_heads": KV_HEADS, "head_dim": HEAD_DIM, "page_tokens": PAGE_TOKENS}
        cache = kerf.PagedCache(kernels, kv, layers=LAYERS, blocks=self.tables.numel(), rings=self.batch, **shape)
        lengths = torch.full((self.batch,), self.context, dtype=torch.int32, device="cuda")
        starts = torch.arange(self.batch + 1, device="cuda") * self.context
        fill = cache.plan_prefill(self.tables, lengths, starts, self.batch * self.context)
        for layer in range(LAYERS):
            cache.append(fill, layer, self.keys.flatten(0, 1), self.values.flatten(0, 1))
        step, earlier = cache.plan_decode(self.tables, lengths), cache.plan_decode(self.tables, lengths - 1)
        decode, new = partial(cache.decode, step, queries=self.queries), (self.keys[:, -1], self.values[:, -1])
        return {
            **self.measure(decode),
            "plan_microseconds": microseconds(lambda _: cache.plan_decode(self.tables, lengths)),
            "append_microseconds": microseconds(lambda layer: cache.append(earlier, layer, *new)),
            "append_and_encode_microseconds": microseconds(lambda layer: cache.append(step, layer, *new)),
        }


def main() -> None:
    """Time each method on each case, and print a line for each."""
    parser = new_parser(__doc__)
    parser.add_argument("--kernels", type=Path, default="generated", help="a folder from kerfc build")
    parser.add_argument("--formats", default="bf16,fp8,vq4,vq2", help="cache formats, separated by commas")
    parser.add_argument("--cases", type=sizes, default="1x32k,8x8k,8x32k,32x8k,128x4k", help="sequences x tokens")
    parser.add_argument("--output", type=Path, help="a file for the figures, as JSON")
    args = parser.parse_args()
    if any(context % PAGE_TOKENS for _, context in args.cases):
        sys.exit(f"each context must be a multiple of {PAGE_TOKENS} tokens")

    methods: dict[str, Callable[[Case], Report]] = {"cudnn bf16": Case.cudnn}
    for kernel in "wrapper", "xqa":
        for name, dtype in ("bf16", torch.bfloat16), ("fp8", torch.float8_e4m3fn):
            methods[f"flashinfer {kernel} {name}"] = partial(Case.flashinfer, kernel=kernel, dtype=dtype)
    methods |= {f"kerf {kv}": partial(Case.kerf, kernels=args.kernels, kv=kv) for kv in names(args.formats)}

    results: list[Report] = []
    versions = {
        "torch": torch.__version__,
        "cudnn": torch.backends.cudnn.version(),
        "flashinfer": version("flashinfer-python"),
    }
    torch.manual_seed(0)
    for batch, context in args.cases:
        case = Case(batch, context)
        for name, method in methods.items():
            figures = method(case)
            print(f"{batch}x{context} {name:24}", *(f"{value:9.3f}" for value in figures.values()), flush=True)
            results.append({"batch": batch, "context": context, "method": name, **figures})
        write_json(args.output, {"version": 1, "device": torch.cuda.get_device_name(), **versions, "results": results})


if __name__ == "__main__":
    main()
