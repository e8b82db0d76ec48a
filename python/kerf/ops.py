"""The custom ops, torch.ops.kerf.*. None waits for the device or reads from it. PagedCache supplies their arguments.

They use torch.library.Library, which spends less of the host's time on a call than torch.library.custom_op.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import attend
from .lists import Batch, DecodeLists, PrefillLists, decode_room, list_decode, list_prefill, prefill_room
from .program import programs

BATCH = "Tensor block_tables, Tensor seq_lens, Tensor rings, Tensor? slot_mapping, SymInt blocks, SymInt ring_count"
library = torch.library.Library("kerf", "DEF")


def _define(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any]) -> None:
    library.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
    library.impl(name, real, "CompositeExplicitAutograd")
    # They have no gradients, and their results say so.
    library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"kerf::{name}", fake, lib=library)


def _plan_decode(program: str, window: int, *batch: Any) -> list[Tensor]:
    return list(list_decode(programs[program], Batch(*batch), window))


def _plan_prefill(program: str, query_start_loc: Tensor, rows: int, *batch: Any) -> list[Tensor]:
    return list(list_prefill(programs[program], Batch(*batch), query_start_loc, rows))


def _append(
    program: str, lists: list[Tensor], keys: Tensor, values: Tensor, blocks: Tensor, rings: Tensor, chunk: Tensor | None
) -> None:
    p = programs[program]
    if chunk is None:
        attend.append(p, DecodeLists(*lists), keys, values, cold=blocks, exact=rings)
    else:
        attend.append(p, PrefillLists(*lists), keys, values, cold=blocks, exact=chunk, rings=rings)


def _decode(
    program: str,
    lists: list[Tensor],
    queries: Tensor,
    blocks: Tensor,
    rings: Tensor,
    arrivals: Tensor,
    scale: float,
    softcap: float,
) -> Tensor:
    pools = {"cold": blocks, "exact": rings, "arrivals": arrivals}
    return attend.decode(programs[program], DecodeLists(*lists), queries, scale, softcap, **pools)


def _prefill(
    program: str, lists: list[Tensor], queries: Tensor, blocks: Tensor, chunk: Tensor, *scoring: Any
) -> Tensor:
    return attend.prefill(programs[program], PrefillLists(*lists), queries, *scoring, cold=blocks, exact=chunk)


def _like_queries(program: str, lists: list[Tensor], queries: Tensor, *rest: Any) -> Tensor:
    return queries.new_empty(queries.shape)


_define(
    "plan_decode",
    f"(str program, int window, {BATCH}) -> Tensor[]",
    _plan_decode,
    lambda program, window, block_tables, *_: list(decode_room(programs[program], block_tables)),
)
_define(
    "plan_prefill",
    f"(str program, Tensor query_start_loc, SymInt rows, {BATCH}) -> Tensor[]",
    _plan_prefill,
    lambda program, starts, rows, block_tables, *_: list(prefill_room(programs[program], block_tables, rows)),
)
_define(
    "append",
    "(str program, Tensor[] lists, Tensor keys, Tensor values, Tensor(a!) blocks, Tensor(b!) rings, Tensor(c!)? chunk)"
    " -> ()",
    _append,
    lambda *_: None,
)
_define(
    "decode",
    "(str program, Tensor[] lists, Tensor queries, Tensor blocks, Tensor rings, Tensor(a!) arrivals, "
    "float scale, float softcap) -> Tensor",
    _decode,
    _like_queries,
)
_define(
    "prefill",
    "(str program, Tensor[] lists, Tensor queries, Tensor blocks, Tensor chunk, float scale, float softcap, int window)"
    " -> Tensor",
    _prefill,
    _like_queries,
)
