"""Turns block tables, slot mappings and lengths into the kernels' work lists, on the device."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from .device import Queue
from .folder import TILE_TOKENS
from .program import KEPT_SHAPES, Loaded, Program

MOST = 2**31 - 1


class DecodeLists(NamedTuple):
    """What list_decode fills, by the names of its parameters."""

    places: Tensor
    rope_places: Tensor
    tables: Tensor
    jobs: Tensor
    slots: Tensor
    segments: Tensor
    shares: Tensor


class PrefillLists(NamedTuple):
    """What list_prefill fills."""

    places: Tensor
    rope_places: Tensor
    tables: Tensor
    jobs: Tensor
    slots: Tensor
    tasks: Tensor
    loads: Tensor
    saves: Tensor


class Batch(NamedTuple):
    """A step as the caller describes it, and the sizes of the pools."""

    block_tables: Tensor
    seq_lens: Tensor
    rings: Tensor
    slot_mapping: Tensor | None
    blocks: int
    ring_count: int


def _room(block_tables: Tensor, rows: int, jobs: int, *others: tuple[int, int]) -> list[Tensor]:
    sequences, width = block_tables.shape
    shapes = [(rows, 2), (rows, 4), (sequences, 2 * width), (jobs, 2), (rows, 2), *others]
    return [block_tables.new_empty(shape, dtype=torch.int32) for shape in shapes]


def decode_room(p: Program, block_tables: Tensor) -> DecodeLists:
    """Return empty lists."""
    sequences = block_tables.shape[0]
    return DecodeLists(*_room(block_tables, sequences, sequences, (sequences + p.workers, 8), (p.workers, 2)))


def prefill_room(p: Program, block_tables: Tensor, rows: int) -> PrefillLists:
    """Return empty lists. There is a job for each page of the chunk pool."""
    sequences, ring_pages = block_tables.shape[0], p.shape.ring_pages
    jobs, moves = sequences * (ring_pages + 1) + rows // p.entry.page_tokens, (sequences * ring_pages, 2)
    tasks = (rows // TILE_TOKENS + 2 * sequences) * p.shape.group // p.prefill.constant("block_units") + sequences
    return PrefillLists(*_room(block_tables, rows, jobs, (tasks, 8), moves, moves))


def list_decode(p: Program, batch: Batch, window: int) -> DecodeLists:
    """Launch list_decode."""
    tensors, numbers = _arguments(p, batch, batch.block_tables.shape[0])
    lists = decode_room(p, batch.block_tables)
    _launch(p, p.list_decode, tensors | lists._asdict(), **numbers, workers=p.workers, window=window)
    return lists


def list_prefill(p: Program, batch: Batch, query_start_loc: Tensor, rows: int) -> PrefillLists:
    """Launch list_prefill."""
    tensors, numbers = _arguments(p, batch, rows)
    tensors["query_starts"] = _indices(p, "query_start_loc", query_start_loc, (numbers["sequences"] + 1,)).contiguous()
    lists, block_units = prefill_room(p, batch.block_tables, rows), p.prefill.constant("block_units")
    _launch(
        p, p.list_prefill, tensors | lists._asdict(), **numbers, rows=rows, group=p.shape.group, block_units=block_units
    )
    return lists


def _launch(p: Program, kernel: Loaded, tensors: dict[str, Tensor], **numbers: int) -> None:
    _prepare(p, kernel, *tensors, **numbers)(tensors)


@lru_cache(KEPT_SHAPES)
def _prepare(p: Program, kernel: Loaded, *tensors: str, **numbers: int) -> Queue:
    return p.prepare([kernel.launch((numbers["sequences"], 1), **{name: name for name in tensors}, **numbers)])


def _indices(p: Program, name: str, x: Tensor, shape: tuple[int, ...], wide: bool = False) -> Tensor:
    if x.shape != shape or x.device != p.place or x.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            f"{name} must be int32 or int64 of shape {shape} on {p.place}, "
            f"not {x.dtype} of shape {tuple(x.shape)} on {x.device}"
        )
    return x if wide else x.int()


def _arguments(p: Program, batch: Batch, rows: int) -> tuple[dict[str, Tensor], dict[str, int]]:
    (sequences, width), page_tokens = batch.block_tables.shape, p.entry.page_tokens
    if min(sequences, width, rows, batch.blocks, batch.ring_count) < 1:
        raise ValueError(
            f"a step needs at least one of each, and has {sequences} sequences, {rows} rows, "
            f"block tables of width {width}, {batch.blocks} blocks and {batch.ring_count} rings"
        )
    listed, numbers = 2 * sequences * width * page_tokens, rows * p.shape.heads * p.entry.head_dim
    if max(listed, batch.blocks * page_tokens, numbers // 4) > MOST:
        raise ValueError(
            f"{rows} rows, block tables of {sequences} by {width} and {batch.blocks} blocks "
            "are more than the kernels can count; take smaller steps"
        )
    tables = _indices(p, "block_tables", batch.block_tables, (sequences, width))
    tables = tables if tables.stride(1) == 1 else tables.contiguous()
    slots = batch.slot_mapping
    if slots is not None:
        slots = _indices(p, "slot_mapping", slots, (rows,), wide=True).contiguous()
    tensors = {
        "block_tables": tables,
        "lengths": _indices(p, "seq_lens", batch.seq_lens, (sequences,)).contiguous(),
        "rings": _indices(p, "rings", batch.rings, (sequences,)).contiguous(),
        "slot_mapping": tables if slots is None else slots,
    }
    return tensors, {
        "table_stride": tables.stride(0),
        "width": width,
        "slot_bytes": 0 if slots is None else slots.element_size(),
        "sequences": sequences,
        "blocks": batch.blocks,
        "ring_count": batch.ring_count,
        "page_tokens": page_tokens,
        "sink_pages": p.shape.sink_pages,
        "recent_pages": p.shape.recent_pages,
    }
