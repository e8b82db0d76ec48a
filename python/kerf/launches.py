"""The launches of one layer, which depend on shapes alone. A string names a tensor, which attend.py supplies.

Attention kernels read their lists before they wait for earlier kernels. So each op starts with widen_heads,
which is never launched early, and so waits for whatever wrote the lists.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import torch

from .device import Argument, Launch, Queue
from .program import KEPT_SHAPES, Program, ceil_div

SOURCE_TYPES = {torch.bfloat16: 0, torch.float16: 1, torch.float32: 2}
LOG2_E = math.log2(math.e)
# An age that no page reaches.
FOREVER = 1 << 24
# From this many rows on, decode gains more from a large L1 than from running beside its neighbours.
BULK_ROWS = 8
# With more segments to a row than this, merge's many warps join them sooner than decode's one.
MOST_JOINED_BY_DECODE = 12


class Source(NamedTuple):
    """Queries, keys or values as the caller has them. Their float32 copy is the tensor "wide_" + name."""

    name: str
    dtype: torch.dtype
    row_stride: int
    head_stride: int


@lru_cache(KEPT_SHAPES)
def append(p: Program, rows: int, keys: Source, values: Source, jobs: int, moves: int) -> Queue:
    """Store keys and values in exact pages, and encode the pages that fill. Only prefill has moves."""
    kv_heads = p.shape.kv_heads
    widen, store = _widen(p, rows, kv_heads, keys, values), _append(p, rows, "wide_keys", "wide_values", None)
    encode = p.encode.launch(
        (ceil_div(jobs * kv_heads * p.encode.constant("page_warps"), p.encode.constant("block_warps")), 2),
        **_pools(p),
        exact_layer_bytes=0,
        cold_layer_bytes=0,
        jobs="jobs",
        job_count=jobs,
    )
    if not moves:
        return p.prepare([widen, store, encode])
    sizes = {"page_bytes": p.entry.exact_bytes, "kv_heads": kv_heads}
    load = p.copy_pages.launch((moves, kv_heads), source="rings", target="exact", moves="loads", **sizes)
    save = p.copy_pages.launch((moves, kv_heads), source="exact", target="rings", moves="saves", **sizes)
    return p.prepare([widen, load, store, encode, save])


@lru_cache(KEPT_SHAPES)
def decode(p: Program, rows: int, queries: Source, scale: float, softcap: float) -> Queue:
    """Attend one row of each sequence."""
    kernel = p.bulk_decode if rows >= BULK_ROWS else p.decode
    joins = p.workers <= MOST_JOINED_BY_DECODE * rows
    attend = kernel.launch(
        (ceil_div(p.workers * p.worker_warps, p.block_warps), 1),
        **_attention(p, softcap),
        segments="segments",
        shares="shares",
        workers=p.workers,
        picks="zeros",
        pick_step=0,
        arrivals="arrivals",
        join_levels=ceil_div(p.workers.bit_length(), kernel.constant("join_shift")) if joins else 0,
        out_row_bytes=_row_bytes(p),
    )
    merge = [] if joins else [_merge(p, rows, row_slots=p.workers // rows + 2)]
    return p.prepare([*_prepare_queries(p, rows, queries, scale), attend, *merge])


@lru_cache(KEPT_SHAPES)
def prefill(p: Program, rows: int, queries: Source, scale: float, softcap: float, window: int, tasks: int) -> Queue:
    """Attend each sequence's chunk of rows."""
    attend = p.prefill.launch(
        (tasks * p.shape.kv_heads, p.prefill.constant("slices")),
        **_attention(p, softcap),
        tasks="tasks",
        sink_pages=p.shape.sink_pages,
        exact_age=p.shape.recent_pages + 1,
        cold_age=p.shape.recent_pages + 1,
        cold_end_age=FOREVER,
        window=window,
        row_slots=1,
        out_row_bytes=_row_bytes(p) if p.prefill_finishes else 0,
    )
    merge = [] if p.prefill_finishes else [_merge(p, rows, row_slots=1)]
    return p.prepare([*_prepare_queries(p, rows, queries, scale), attend, *merge])


def _row_bytes(p: Program) -> int:
    return 2 * p.shape.heads * p.entry.head_dim


def _pools(p: Program) -> dict[str, Argument]:
    sizes = {"exact_page_bytes": p.entry.exact_bytes, "cold_page_bytes": p.entry.cold_bytes}
    return {"exact": "exact", "cold": "cold", "kv_heads": p.shape.kv_heads, **sizes}


def _attention(p: Program, softcap: float) -> dict[str, Argument]:
    tensors = {name: name for name in ("tables", "partials", "stats", "out")}
    return {**_pools(p), **tensors, "queries": "prepared", "group": p.shape.group, "softcap": softcap * LOG2_E}


def _widen(p: Program, rows: int, heads: int, *sources: Source) -> Launch:
    arguments: dict[str, Argument] = {}
    for place, source in ("first", sources[0]), ("second", sources[-1]):
        arguments |= {
            place: source.name,
            f"{place}_row_bytes": source.row_stride * source.dtype.itemsize,
            f"{place}_head_bytes": source.head_stride * source.dtype.itemsize,
            f"{place}_out": f"wide_{source.name}",
        }
    return p.widen_heads.launch(
        (ceil_div(rows * heads * p.entry.head_dim, p.widen_heads.constant("block_numbers")), len(sources)),
        **arguments,
        source_type=SOURCE_TYPES[sources[0].dtype],
        rows=rows,
        heads=heads,
        head_dim=p.entry.head_dim,
    )


def _prepare_queries(p: Program, rows: int, queries: Source, scale: float) -> list[Launch]:
    """Write the queries as the keys' format wants them, and zero the result's rows of padding."""
    return [_widen(p, rows, p.shape.heads, queries), _append(p, rows, "wide_queries", "wide_queries", scale)]


def _append(p: Program, rows: int, first: str, second: str, query_scale: float | None) -> Launch:
    """Run append with no norm, RoPE or map: on queries if they have a scale, and otherwise on keys and values."""
    stores = query_scale is None
    heads = p.shape.kv_heads if stores else p.shape.heads
    return p.append.launch(
        ((2 if stores else 1) * ceil_div(rows * heads, p.append.constant("block_vectors")), 1),
        source_queries=first,
        source_keys=first,
        source_values=second,
        source_row_bytes=4 * heads * p.entry.head_dim,
        places="places",
        rope_places="rope_places",
        **dict.fromkeys(("frequencies", "axes", "query_gains", "key_gains", "maps"), "zeros"),
        rope_span=0,
        rope_scale=1.0,
        norms=0,
        eps=0.0,
        mapped=0,
        queries="zeros" if stores else "prepared",
        exact="exact",
        exact_page_bytes=p.entry.exact_bytes,
        rows=rows,
        kv_heads=p.shape.kv_heads,
        group=0 if stores else p.shape.group,
        scale=(query_scale or 0.0) * LOG2_E,
        out="zeros" if stores else "out",
        out_row_bytes=_row_bytes(p),
    )


def _merge(p: Program, rows: int, row_slots: int) -> Launch:
    heads, block_teams = p.shape.heads, p.merge.constant("block_teams")
    shift = (min(ceil_div(row_slots, p.merge.constant("team_slots")), block_teams) - 1).bit_length()
    return p.merge.launch(
        (ceil_div(rows * heads << shift, block_teams), 1),
        **{name: name for name in ("partials", "stats", "slots", "out")},
        out_row_bytes=_row_bytes(p),
        rows=rows,
        heads=heads,
        team_shift=shift,
    )
