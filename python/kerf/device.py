"""What the ops need of a GPU. The tests put Kerf's simulator behind the same interface."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from .folder import Kernel

Grid = tuple[int, int]
# A pointer is given by the name of a tensor, and stands for the address of its first element.
Argument = str | int | float
# Queues launches on the current stream, with the tensors that they name.
Queue = Callable[[Mapping[str, torch.Tensor]], None]


class Launch(NamedTuple):
    """A kernel, what Device.load returned for it, and an argument for each of its parameters."""

    kernel: Kernel
    function: Any
    grid: Grid
    arguments: list[Argument]


class Device(Protocol):
    """A GPU. Its capability is the compute capability times ten, and shared_bytes the most that a block can have."""

    name: str
    capability: int
    multiprocessors: int
    shared_bytes: int

    def load(self, kernel: Kernel, ptx: bytes, wants_l1: bool) -> Any:
        """Compile a kernel. With wants_l1 it gets a large L1, but cannot run beside the kernels that it overlaps."""

    def prepare(self, launches: Sequence[Launch]) -> Queue:
        """Do all for some launches that does not depend on their tensors."""


def misfit(kernel: Kernel, device: Device) -> str | None:
    """Return why the device cannot run a kernel, if it cannot."""
    has = f"{device.name} is sm_{device.capability}"
    if kernel.arch == "sm_90a" and device.capability != 90:
        return f"it is for sm_90a alone, and {has}"
    least = {"": 80, "sm_89": 89, "sm_90a": 90}.get(kernel.arch)
    if least is None:
        return f"it is for the unknown architecture {kernel.arch!r}"
    if device.capability < least:
        return f"it is for sm_{least} and later, and {has}"
    if kernel.shared_bytes > device.shared_bytes:
        return f"it needs {kernel.shared_bytes} bytes of shared memory, and {device.name} has {device.shared_bytes}"
    return None
