"""A paged, compressed KV cache that is driven by block tables, slot mappings and sequence lengths."""

import math
import os
from dataclasses import dataclass

import torch
from torch import Tensor

from . import ops  # noqa: F401  # Defines torch.ops.kerf.
from .folder import Folder
from .lists import DecodeLists, PrefillLists
from .program import Shape, register

MOST_EXACT_PAGES = 4096
MOST_WINDOW = 1 << 30


@dataclass
class Step:
    """The work lists of one step, which serve all layers. PagedCache makes it."""

    cache: "PagedCache"
    lists: list[Tensor]
    window: int
    # Decode has counters, and prefill a pool of exact pages that holds one layer at a time.
    arrivals: Tensor | None = None
    chunk: Tensor | None = None
    chunk_layer: int | None = None
    # The pools for which the lists were made.
    size: tuple[int, int] = (0, 0)


class PagedCache:
    """Keys and values of all layers, in a compressed format.

    Block tables and slot mappings index `blocks`, which hold page_tokens tokens each. Each running sequence also needs
    one of `rings`, where its first sink_pages pages and its last recent_pages + 1 stay in 16 bits.

    `kernels` is a folder from `kerfc build`, and `kv` a format or "keys/values".
    """

    def __init__(
        self,
        kernels: str | os.PathLike[str],
        kv: str = "vq4",
        *,
        layers: int,
        heads: int,
        kv_heads: int,
        head_dim: int,
        blocks: int,
        rings: int,
        sink_pages: int = 1,
        recent_pages: int = 2,
        page_tokens: int | None = None,
        device: torch.device | str = "cuda",
    ) -> None:
        if min(layers, heads, kv_heads) < 1 or heads % kv_heads:
            raise ValueError(f"{layers} layers cannot have {heads} query heads for {kv_heads} KV heads")
        if not 0 <= min(sink_pages, recent_pages) <= max(sink_pages, recent_pages) <= MOST_EXACT_PAGES:
            raise ValueError(f"sink_pages and recent_pages must be from 0 to {MOST_EXACT_PAGES}")
        folder = Folder(kernels)
        entry = folder.find(kv, head_dim, heads // kv_heads, page_tokens)
        shape = Shape(heads, kv_heads, sink_pages, recent_pages)
        self.device = torch.empty(0, device=device).device
        self.program = register(folder, entry, shape, self.device)
        self.page_tokens, self.heads, self.head_dim = entry.page_tokens, heads, head_dim
        #: Each layer's blocks, as bytes: [block][KV head][page].
        self.blocks = [self._bytes(0, kv_heads, entry.cold_bytes) for _ in range(layers)]
        #: Each layer's rings, as bytes: [ring][page of the ring][KV head][page].
        self.rings = [self._bytes(0, shape.ring_pages, kv_heads, entry.exact_bytes) for _ in range(layers)]
        self.resize(blocks, rings)

    @property
    def size(self) -> tuple[int, int]:
        """The number of blocks, and that of rings."""
        return self.blocks[0].shape[0], self.rings[0].shape[0]

    @property
    def nbytes(self) -> int:
        """The memory that blocks and rings take."""
        return sum(pool.nbytes for pool in self.blocks + self.rings)

    def resize(self, blocks: int, rings: int) -> None:
        """Change the size of the pools, and keep what still fits. Steps and graphs must then be made again."""
        if min(blocks, rings) < 0:
            raise ValueError(f"a cache cannot have {blocks} blocks and {rings} rings")
        for pools, count in (self.blocks, blocks), (self.rings, rings):
            # Layer by layer, so that memory never holds the whole cache twice.
            for layer, old in enumerate(pools):
                if old.shape[0] != count:
                    kept = min(count, old.shape[0])
                    new = self._bytes(count, *old.shape[1:])
                    new[:kept] = old[:kept]
                    pools[layer] = new

    def plan_decode(
        self,
        block_tables: Tensor,
        seq_lens: Tensor,
        slot_mapping: Tensor | None = None,
        *,
        rings: Tensor | None = None,
        window: int | None = None,
    ) -> Step:
        """Plan a step with one row for each sequence.

        seq_lens includes the new token. Without `rings`, a sequence's ring is its index in the batch. A sequence with
        length 0 or slot -1 is padding: nothing is stored, and its result is zero.
        """
        batch, reach = self._batch(block_tables, seq_lens, rings, slot_mapping), _window(window)
        lists = torch.ops.kerf.plan_decode.default(self.program, reach, *batch)
        segments = DecodeLists(*lists).segments.shape[0]
        arrivals = torch.zeros(segments, self.heads, dtype=torch.int32, device=self.device)
        return Step(self, lists, reach, arrivals=arrivals, size=self.size)

    def plan_prefill(
        self,
        block_tables: Tensor,
        seq_lens: Tensor,
        query_start_loc: Tensor,
        rows: int,
        slot_mapping: Tensor | None = None,
        *,
        rings: Tensor | None = None,
        window: int | None = None,
    ) -> Step:
        """Plan a step in which sequence i has its last tokens in rows query_start_loc[i] to query_start_loc[i + 1] - 1.

        Rows of no sequence are padding, and so are the first rows of one that has more rows than tokens.
        """
        batch, reach = self._batch(block_tables, seq_lens, rings, slot_mapping), _window(window)
        lists = torch.ops.kerf.plan_prefill.default(self.program, query_start_loc, rows, *batch)
        jobs = PrefillLists(*lists).jobs.shape[0]
        return Step(self, lists, reach, chunk=self._bytes(jobs, *self.rings[0].shape[2:]), size=self.size)

    def append(self, step: Step, layer: int, keys: Tensor, values: Tensor) -> None:
        """Store a layer's new keys, after RoPE, and values: [row][KV head][channel]."""
        blocks, rings = self._pools(step, layer)
        torch.ops.kerf.append.default(self.program, step.lists, keys, values, blocks, rings, step.chunk)
        step.chunk_layer = layer

    def decode(
        self, step: Step, layer: int, queries: Tensor, scale: float | None = None, softcap: float | None = None
    ) -> Tensor:
        """Attend queries, [row][head][channel], to all of their sequences. The result has their shape and type."""
        if step.arrivals is None:
            raise ValueError("decode needs a step from plan_decode")
        blocks, rings = self._pools(step, layer)
        scoring = self._scoring(scale, softcap)
        out: Tensor = torch.ops.kerf.decode.default(
            self.program, step.lists, queries, blocks, rings, step.arrivals, *scoring
        )
        return out

    def prefill(
        self, step: Step, layer: int, queries: Tensor, scale: float | None = None, softcap: float | None = None
    ) -> Tensor:
        """Attend queries causally. It must follow this layer's append, before that of another."""
        if step.chunk is None or step.chunk_layer != layer:
            raise ValueError(f"prefill needs a step from plan_prefill, whose last append was to layer {layer}")
        blocks, _ = self._pools(step, layer)
        scoring = self._scoring(scale, softcap)
        out: Tensor = torch.ops.kerf.prefill.default(
            self.program, step.lists, queries, blocks, step.chunk, *scoring, step.window
        )
        return out

    def _bytes(self, *shape: int) -> Tensor:
        return torch.empty(shape, dtype=torch.uint8, device=self.device)

    def _batch(
        self, block_tables: Tensor, seq_lens: Tensor, rings: Tensor | None, slot_mapping: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None, int, int]:
        if block_tables.dim() != 2:
            raise ValueError(f"block_tables must be [sequence][page], and has shape {tuple(block_tables.shape)}")
        if rings is None:
            if block_tables.shape[0] > self.size[1]:
                raise ValueError(f"{block_tables.shape[0]} sequences need a ring each, and there are {self.size[1]}")
            rings = torch.arange(block_tables.shape[0], dtype=torch.int32, device=self.device)
        return block_tables, seq_lens, rings, slot_mapping, *self.size

    def _pools(self, step: Step, layer: int) -> tuple[Tensor, Tensor]:
        blocks, rings = self.blocks[layer], self.rings[layer]
        if step.cache is not self or step.size != (blocks.shape[0], rings.shape[0]):
            raise ValueError("the step was planned for another cache, or before this one was resized")
        return blocks, rings

    def _scoring(self, scale: float | None, softcap: float | None) -> tuple[float, float]:
        if softcap is not None and softcap < 0:
            raise ValueError(f"softcap cannot be {softcap}")
        return 1 / math.sqrt(self.head_dim) if scale is None else scale, softcap or 0.0


def _window(window: int | None) -> int:
    if window is not None and window < 1:
        raise ValueError(f"window is how many tokens a token sees, itself included, and cannot be {window}")
    return min(window or 0, MOST_WINDOW)
