"""Kerf's compressed KV cache for PyTorch. kerf.hf has a cache for transformers on top of it."""

from .cache import PagedCache, Step
from .folder import FolderError

__all__ = ["FolderError", "PagedCache", "Step"]
