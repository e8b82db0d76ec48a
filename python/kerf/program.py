"""The loaded kernels of one shape of cache. Ops take no objects, so they find a program by its name."""

import hashlib
from dataclasses import dataclass

import torch

from . import driver
from .device import Argument, Device, Grid, Launch, misfit
from .folder import AGAIN, Entry, Folder, FolderError, Kernel

WARP_LANES = 32
# How many shapes of each op keep their prepared launches.
KEPT_SHAPES = 256
programs: dict[str, "Program"] = {}


def ceil_div(x: int, y: int) -> int:
    """Return x / y, rounded up."""
    return (x + y - 1) // y


@dataclass(frozen=True)
class Shape:
    """What a cache's launches depend on, besides its entry."""

    heads: int
    kv_heads: int
    sink_pages: int
    recent_pages: int

    @property
    def group(self) -> int:
        """Return the number of query heads for each KV head."""
        return self.heads // self.kv_heads

    @property
    def ring_pages(self) -> int:
        """Return the number of exact pages that a sequence keeps."""
        return self.sink_pages + self.recent_pages + 1


class Loaded:
    """A kernel that takes its arguments by name."""

    def __init__(self, folder: Folder, device: Device, kernel: Kernel, wants_l1: bool = False) -> None:
        if reason := misfit(kernel, device):
            raise FolderError(f"kernel {kernel.name} cannot run here: {reason}")
        self.kernel, self.constant = kernel, kernel.constant
        self.function = device.load(kernel, folder.ptx(kernel.name), wants_l1)

    def launch(self, grid: Grid, **arguments: Argument) -> Launch:
        """Describe a launch."""
        given = {name: isinstance(x, str) for name, x in arguments.items()}
        if given != {name: kind == "ptr" for name, kind in self.kernel.params.items()}:
            raise FolderError(f"kernel {self.kernel.name} takes other parameters than this package passes; {AGAIN}")
        return Launch(self.kernel, self.function, grid, [arguments[name] for name in self.kernel.params])


class Program:
    """An entry's kernels on one device."""

    def __init__(self, folder: Folder, entry: Entry, shape: Shape, place: torch.device) -> None:
        self.entry, self.shape, self.place = entry, shape, place
        device, kernels = driver.open_device(place), entry.kernels

        self.prepare = device.prepare

        def load(role: str, wants_l1: bool = False) -> Loaded:
            return Loaded(folder, device, kernels[role], wants_l1)

        self.list_decode, self.list_prefill = load("list_decode"), load("list_prefill")
        self.copy_pages, self.widen_heads = load("copy_pages"), load("widen_heads")
        self.append, self.encode, self.merge = load("append"), load("encode"), load("merge")
        self.prefill = load("prefill" if misfit(kernels["hopper_prefill"], device) else "hopper_prefill")
        self.prefill_finishes = bool(self.prefill.kernel.constants.get("finishes"))
        self.bulk_decode = load("decode", wants_l1=True)
        resident_blocks = self.bulk_decode.constant("resident_blocks")
        # A block that fills a multiprocessor has no neighbours to lose.
        self.decode = self.bulk_decode if resident_blocks == 1 else load("decode")

        self.block_warps = self.decode.kernel.threads // WARP_LANES
        self.worker_warps = shape.kv_heads * ceil_div(shape.group, self.decode.constant("warp_heads"))
        self.workers = max(1, device.multiprocessors * resident_blocks * self.block_warps // self.worker_warps)
        # Append reads four frequencies even when it turns nothing.
        self.zeros = torch.zeros(4, dtype=torch.float32, device=place)


def register(folder: Folder, entry: Entry, shape: Shape, place: torch.device) -> str:
    """Load a program, unless it is loaded, and return its name.

    The name covers all that the ops' results depend on, since torch.compile keeps graphs on disk by it.
    """
    code = [folder.ptx(kernel.name) for kernel in entry.kernels.values()]
    digest = hashlib.sha256(b"".join([repr((entry, shape, place)).encode(), *code]))
    name = f"{entry.name}-{digest.hexdigest()[:16]}"
    if name not in programs:
        programs[name] = Program(folder, entry, shape, place)
    return name
