"""FlashInfer's paged decode kernels, as peers. Each compiles with nvcc when it is first used."""

from collections.abc import Callable

import flashinfer
import torch
from shapes import HEAD_DIM, KV_HEADS, QUERY_HEADS

PAGE_TOKENS = 16
WORKSPACE_BYTES = 256 << 20

# Takes queries and a layer's pages: [page][keys, values][KV head][token][channel].
Decode = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def workspace() -> torch.Tensor:
    """Return the memory in which FlashInfer keeps partial results."""
    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")


def wrapper(tables: torch.Tensor, dtype: torch.dtype) -> Decode:
    """Plan BatchDecodeWithPagedKVCacheWrapper on the tensor cores, as vLLM does, for full pages."""
    batch, width = tables.shape
    decode = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace(), "HND", use_tensor_cores=True)
    starts = torch.arange(batch + 1, dtype=torch.int32) * width
    last_pages = torch.full((batch,), PAGE_TOKENS, dtype=torch.int32)
    shape = (QUERY_HEADS, KV_HEADS, HEAD_DIM, PAGE_TOKENS)
    decode.plan(starts, tables.flatten(), last_pages, *shape, q_data_type=torch.bfloat16, kv_data_type=dtype)
    return lambda queries, pages: decode.run(queries, pages)


def xqa(tables: torch.Tensor, dtype: torch.dtype) -> Decode:
    """Prepare xqa_batch_decode_with_kv_cache, which FlashInfer has from TensorRT-LLM."""
    context, scratch = tables.shape[1] * PAGE_TOKENS, workspace()
    lengths = torch.full(tables.shape[:1], context, dtype=torch.int32, device="cuda")
    return lambda queries, pages: flashinfer.decode.xqa_batch_decode_with_kv_cache(
        queries, pages, scratch, tables, lengths, context, bmm1_scale=HEAD_DIM**-0.5, kv_layout="HND"
    )
