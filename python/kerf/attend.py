"""Checks a layer's tensors, allocates what its launches need, and queues them."""

import torch
from torch import Tensor

from . import launches
from .device import Queue
from .launches import SOURCE_TYPES, Source
from .lists import DecodeLists, PrefillLists
from .program import Program


def append(p: Program, lists: DecodeLists | PrefillLists, keys: Tensor, values: Tensor, **pools: Tensor) -> None:
    """Store keys and values."""
    rows, tensors = lists.places.shape[0], lists._asdict() | pools
    shape = (rows, p.shape.kv_heads, p.entry.head_dim)
    sources = _take(p, tensors, "keys", keys, shape, keys.dtype), _take(p, tensors, "values", values, shape, keys.dtype)
    moves = lists.loads.shape[0] if isinstance(lists, PrefillLists) else 0
    tensors["zeros"] = p.zeros
    launches.append(p, rows, *sources, lists.jobs.shape[0], moves)(tensors)


def decode(p: Program, lists: DecodeLists, queries: Tensor, scale: float, softcap: float, **pools: Tensor) -> Tensor:
    """Attend one row of each sequence."""
    rows, tensors = lists.places.shape[0], lists._asdict() | pools
    source = _take(p, tensors, "queries", queries, (rows, p.shape.heads, p.entry.head_dim), queries.dtype)
    return _attend(p, launches.decode(p, rows, source, scale, softcap), tensors, slots=rows + p.workers)


def prefill(
    p: Program, lists: PrefillLists, queries: Tensor, scale: float, softcap: float, window: int, **pools: Tensor
) -> Tensor:
    """Attend each sequence's chunk of rows."""
    rows, tensors = lists.places.shape[0], lists._asdict() | pools
    source = _take(p, tensors, "queries", queries, (rows, p.shape.heads, p.entry.head_dim), queries.dtype)
    queue = launches.prefill(p, rows, source, scale, softcap, window, lists.tasks.shape[0])
    return _attend(p, queue, tensors, slots=1 if p.prefill_finishes else rows)


def _take(
    p: Program, tensors: dict[str, Tensor], name: str, x: Tensor, shape: tuple[int, int, int], dtype: torch.dtype
) -> Source:
    """Add x to the tensors, with room for its copy in float32."""
    if x.shape != shape or x.device != p.place or x.dtype != dtype or dtype not in SOURCE_TYPES:
        raise ValueError(
            f"{name} must have shape {shape} on {p.place}, all in bfloat16, float16 or float32, "
            f"not {tuple(x.shape)} on {x.device} in {x.dtype}"
        )
    (row, head, channel), size = x.stride(), dtype.itemsize
    if channel != 1 or (row | head | x.data_ptr() // size) % 4 or max(row, head) * size >= 2**31:
        x, row, head = x.clone(memory_format=torch.contiguous_format), shape[1] * shape[2], shape[2]
    tensors[name], tensors[f"wide_{name}"] = x, p.zeros.new_empty(shape)
    return Source(name, dtype, row, head)


def _attend(p: Program, queue: Queue, tensors: dict[str, Tensor], slots: int) -> Tensor:
    wide, dtype = tensors["wide_queries"], tensors["queries"].dtype
    out = torch.empty_like(wide, dtype=torch.bfloat16)
    partials, stats = wide.new_empty(slots, *wide.shape[1:]), wide.new_empty(slots, p.shape.heads, 2)
    queue(
        tensors
        | {"out": out, "prepared": torch.empty_like(out), "partials": partials, "stats": stats, "zeros": p.zeros}
    )
    return out if dtype == out.dtype else out.to(dtype)
