"""A compressed cache for transformers, and the attention implementation that reads it."""

import os
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, Cache, PreTrainedModel
from transformers.cache_utils import get_layer_types_and_kwargs
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import causal_mask_function, sdpa_mask

from .cache import PagedCache, Step
from .program import ceil_div

IMPLEMENTATION = "kerf"
# A cache with no max_length grows by this many tokens a sequence, or by all that a step brings.
GROWTH_TOKENS = 256
# Arguments of attention, and what they stand for.
UNSUPPORTED = {"s_aux": "attention sinks", "position_bias": "position biases", "cu_seq_lens_q": "packed sequences"}
# What all layers must have in common.
SHAPE = {"head_dim", "num_attention_heads", "num_key_value_heads", "sliding_window"}


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(f"Kerf's CompressedCache does not support {what}")


class CompressedCache(Cache):
    """Pass it to `generate` as past_key_values. `kernels` is a folder from `kerfc build`.

    It switches the model to Kerf's attention, which leaves any other cache to SDPA. It grows as needed, unless
    max_length is set: then it stays in place, and `generate` compiles its steps as it does with a static cache.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        kernels: str | os.PathLike[str],
        kv: str = "vq4",
        *,
        max_length: int | None = None,
        sink_pages: int = 1,
        recent_pages: int = 2,
    ) -> None:
        super().__init__(layers=[])
        if max_length is not None and max_length < 1:
            raise ValueError(f"max_length cannot be {max_length}")
        self.config = config = model.config.get_text_config(decoder=True)
        self.windows = _windows(model, config)
        heads = config.num_attention_heads
        self.paged = PagedCache(
            kernels,
            kv,
            layers=len(self.windows),
            heads=heads,
            kv_heads=getattr(config, "num_key_value_heads", None) or heads,
            head_dim=getattr(config, "head_dim", None) or config.hidden_size // heads,
            blocks=0,
            rings=0,
            sink_pages=sink_pages,
            recent_pages=recent_pages,
            device=model.device,
        )
        self.max_length = max_length
        # Sequence i has blocks i, i + batch, and so on, so that growing moves no block.
        self.block_tables = torch.empty(0, 0, dtype=torch.int32, device=self.paged.device)
        # The columns of input so far, padding included. A compiled step must find it on the device.
        self.seen: Any = 0 if max_length is None else _pinned(torch.zeros((), dtype=torch.long, device=model.device))
        self.steps: dict[int | None, Step] = {}
        model.set_attn_implementation(IMPLEMENTATION)
        self._check_implementation()

    def update(self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any) -> Any:
        """Leave the new keys and values for attention to store, since it alone learns which of them are padding."""
        self._check_implementation()
        return Pending(self, layer_idx, key_states, value_states), value_states

    def attend(
        self,
        layer: int,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        lengths: Tensor,
        scale: float | None,
        softcap: float | None,
    ) -> Tensor:
        """Store and attend [batch][head][token][channel], and return [batch][token][head][channel]."""
        batch, _, tokens, _ = queries.shape
        if layer == 0:
            self._plan(batch, tokens, lengths)
        step = self.steps[self.windows[layer]]
        self.paged.append(step, layer, _rows(keys), _rows(values))
        attend = self.paged.decode if tokens == 1 else self.paged.prefill
        out = attend(step, layer, _rows(queries), scale, softcap)
        if layer == len(self.windows) - 1:
            self.steps = {}
            self.seen += tokens
        return out.view(batch, tokens, *out.shape[1:])

    def _check_implementation(self) -> None:
        if self.config._attn_implementation != IMPLEMENTATION:
            _refuse(f"{self.config._attn_implementation!r} attention, which this model has in place of 'kerf'")

    def _plan(self, batch: int, tokens: int, lengths: Tensor) -> None:
        self._reserve(batch, self.max_length or self.seen + tokens)
        if self.max_length is not None:
            torch._assert_async(self.seen + tokens <= self.max_length, "the CompressedCache is past its max_length")
        steps = {}
        for window in dict.fromkeys(self.windows):
            if tokens == 1:
                steps[window] = self.paged.plan_decode(self.block_tables, lengths, window=window)
            else:
                starts = torch.arange(batch + 1, dtype=torch.int32, device=lengths.device) * tokens
                steps[window] = self.paged.plan_prefill(
                    self.block_tables, lengths, starts, batch * tokens, window=window
                )
        self.steps = steps

    def _reserve(self, batch: int, tokens: int) -> None:
        sequences, width = self.block_tables.shape
        if sequences not in (0, batch) and self.seen > 0:
            raise ValueError(f"the cache holds {sequences} sequences, and the batch has {batch}; reset it first")
        if sequences != batch or tokens > width * self.paged.page_tokens:
            width = ceil_div(self.max_length or tokens + GROWTH_TOKENS, self.paged.page_tokens)
            self.paged.resize(batch * width, batch)
            self._lay_out(batch, width)

    def _lay_out(self, batch: int, width: int) -> None:
        blocks = torch.arange(width * batch, dtype=torch.int32, device=self.paged.device)
        self.block_tables = blocks.view(width, batch).T.contiguous()
        if self.max_length is not None:
            for tensor in self.block_tables, *self.paged.blocks, *self.paged.rings:
                _pinned(tensor)

    def batch_select_indices(self, indices: Tensor) -> None:
        """Keep those sequences, in that order. One may be named twice."""
        batch, width = self.block_tables.shape
        if not batch:
            return
        indices = indices.to(self.paged.device)
        blocks = self.block_tables[indices].T.flatten()
        for pools, kept in (self.paged.blocks, blocks), (self.paged.rings, indices):
            for layer, pool in enumerate(pools):
                chosen = pool[kept]
                pools[layer] = pool.copy_(chosen) if chosen.shape == pool.shape else chosen
        if self.paged.size[1] != batch:
            self._lay_out(self.paged.size[1], width)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        """Follow the beams."""
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        """Repeat each sequence."""
        self.batch_select_indices(torch.arange(self.block_tables.shape[0]).repeat_interleave(repeats))

    def reset(self) -> None:
        """Forget all sequences, and keep the memory."""
        self.seen *= 0

    def activate_past_recording(self) -> None:
        """Refuse, since the exact pages of earlier tokens are gone."""
        _refuse("taking tokens back, as assisted generation and prompt lookup do")

    def crop(self, tokens_to_remove: int) -> None:
        """Refuse, unless there is nothing to remove."""
        if tokens_to_remove:
            self.activate_past_recording()

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        """Return that no key needs a mask, which tells `mask` whose cache this is."""
        if self.max_length is not None and _can_read_device() and self.seen + query_length > self.max_length:
            raise ValueError(
                f"{int(self.seen) + query_length} tokens are more than the cache's max_length, {self.max_length}"
            )
        return 0, 0

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        """Return the columns of input so far: an int, or a tensor inside a compiled step or a graph."""
        return int(self.seen) if _can_read_device() else self.seen

    def get_max_length(self, layer_idx: int | None = None) -> int:
        """Return max_length, or -1."""
        return self.max_length or -1

    def __len__(self) -> int:
        return len(self.windows)

    def __repr__(self) -> str:
        return f"CompressedCache({self.paged.program}, {self.paged.nbytes} bytes)"

    @property
    def batch_size(self) -> int:
        """The number of sequences, or -1 before the first step."""
        return self.block_tables.shape[0] or -1

    @property
    def is_initialized(self) -> bool:
        """Whether the cache has its memory."""
        return self.batch_size > 0

    @property
    def is_compileable(self) -> bool:
        """Whether the cache stays in place."""
        return self.max_length is not None

    @property
    def is_croppable(self) -> bool:
        """It is not."""
        return False

    @property
    def is_sliding(self) -> list[bool]:
        """Whether each layer has a window."""
        return [window is not None for window in self.windows]


class Pending(NamedTuple):
    """What a model passes from the cache to attention, in place of all its keys."""

    cache: CompressedCache
    layer: int
    keys: Tensor
    values: Tensor


def _windows(model: PreTrainedModel, config: Any) -> list[int | None]:
    """Return each layer's sliding window, and refuse a model that has other layers than these kernels serve."""
    if model.config.is_encoder_decoder:
        _refuse("encoder-decoder models")
    if len({parameter.device for parameter in model.parameters()}) > 1:
        _refuse("a model on several devices")
    if varying := set(config.per_layer_attributes or ()) & SHAPE:
        _refuse(f"layers that differ in {', '.join(sorted(varying))}")
    if getattr(config, "num_kv_shared_layers", None):
        _refuse("layers that share keys and values")
    if getattr(config, "kv_lora_rank", None):
        _refuse("latent attention")
    kinds, _ = get_layer_types_and_kwargs(config)
    if others := set(kinds) - {"full_attention", "sliding_attention"}:
        _refuse(f"{', '.join(sorted(others))} layers")
    return [config.sliding_window if kind == "sliding_attention" else None for kind in kinds]


def _pinned(tensor: Tensor) -> Tensor:
    """Tell torch.compile that a tensor stays where it is, so that a CUDA graph may write to it."""
    if not torch.compiler.is_compiling():
        torch._dynamo.mark_static_address(tensor)
    return tensor


def _rows(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(0, 1)


def _can_read_device() -> bool:
    return not (
        torch.compiler.is_compiling() or torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    )


def mask(batch_size: int, q_length: int, kv_length: int, **kwargs: Any) -> Tensor | None:
    """Return each sequence's length without its padding, in four dimensions so that a model takes it for a mask."""
    if kv_length:
        return sdpa_mask(batch_size=batch_size, q_length=q_length, kv_length=kv_length, **kwargs)
    if kwargs.get("use_vmap") or kwargs["mask_function"] is not causal_mask_function and not kwargs.get("local_size"):
        _refuse("masks that are not causal")
    padding, columns = kwargs.get("attention_mask"), kwargs["q_offset"] + q_length
    if padding is None:
        return (torch.zeros(batch_size, 1, 1, 1, dtype=torch.int32, device=kwargs["device"]) + columns).int()
    if _can_read_device():
        if padding.shape[1] != columns:
            raise ValueError(f"attention_mask has {padding.shape[1]} columns, and the cache and the input {columns}")
        if (padding[:, :-1] > padding[:, 1:]).any():
            _refuse("padding after a sequence's first token; set the tokenizer's padding_side to 'left'")
    return padding.sum(1, dtype=torch.int32).view(batch_size, 1, 1, 1)


def attention(
    module: torch.nn.Module, query: Tensor, key: Any, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Attend with Kerf's kernels if the keys come from a CompressedCache, and otherwise with SDPA."""
    for name, what in UNSUPPORTED.items():
        if kwargs.get(name) is not None and (isinstance(key, Pending) or name == "s_aux"):
            _refuse(what)
    if not isinstance(key, Pending):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **kwargs)
    if value is not key.values:
        _refuse("models that change the values between the cache and attention")
    if attention_mask is None or attention_mask.dtype != torch.int32:
        _refuse("attention masks other than [batch][token]")
    if module.training and torch.is_grad_enabled() or kwargs.get("dropout"):
        _refuse("training; call model.eval()")
    scale, softcap = kwargs.get("scaling"), kwargs.get("softcap")
    return key.cache.attend(key.layer, query, key.keys, value, attention_mask.flatten(), scale, softcap), None


AttentionInterface.register(IMPLEMENTATION, attention)
AttentionMaskInterface.register(IMPLEMENTATION, mask)
