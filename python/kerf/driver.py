"""Loads and launches kernels through NVIDIA's driver, in PyTorch's context and on its current stream."""

import ctypes
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from cuda.bindings import driver as cu

from .device import Device, Launch, Queue
from .folder import AGAIN, FolderError, Kernel, enable_hints

NUMBERS: dict[str, Any] = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "f32": ctypes.c_float}
LOG_BYTES = 8 << 10


def open_device(device: torch.device) -> Device:
    """Return the GPU that holds the tensors of a device, whose index is set."""
    if device.type != "cuda":
        raise ValueError(f"Kerf's kernels need an NVIDIA GPU, and the device is {device}")
    return Gpu(device.index)


def checked(result: tuple[Any, ...]) -> Any:
    """Return the value of a driver call, or raise its error."""
    if result[0]:
        raise RuntimeError(f"the NVIDIA driver reports {result[0].name}")
    return result[-1]


class Gpu:
    """A Device. The kernels that it loads stay until the process ends, since a graph may hold them."""

    def __init__(self, index: int) -> None:
        properties = torch.cuda.get_device_properties(index)
        self.index = index
        self.name: str = properties.name
        self.capability: int = 10 * properties.major + properties.minor
        self.multiprocessors: int = properties.multi_processor_count
        self.shared_bytes: int = properties.shared_memory_per_block_optin
        checked(cu.cuInit(0))
        self.context = checked(cu.cuDevicePrimaryCtxRetain(checked(cu.cuDeviceGet(index))))
        # Graphs have edges for early launches from CUDA 12.3.
        self.overlaps = self.capability >= 90 and checked(cu.cuDriverGetVersion()) >= 12030

    def __enter__(self) -> None:
        checked(cu.cuCtxPushCurrent(self.context))

    def __exit__(self, *_: object) -> None:
        checked(cu.cuCtxPopCurrent())

    def load(self, kernel: Kernel, ptx: bytes, wants_l1: bool) -> Any:
        """Compile a kernel."""
        attributes = cu.CUfunction_attribute
        with self:
            module = _compile(kernel.name, enable_hints(ptx) if self.overlaps else ptx)
            handle = checked(cu.cuModuleGetFunction(module, kernel.name.encode()))
            shared = attributes.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(cu.cuFuncSetAttribute(handle, shared, kernel.shared_bytes))
            if self.overlaps and kernel.overlaps:
                # Kernels overlap only if they ask for the same split between shared memory and L1.
                carveout = attributes.CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
                checked(cu.cuFuncSetAttribute(handle, carveout, 0 if wants_l1 else 100))
        return handle

    def prepare(self, launches: Sequence[Launch]) -> Queue:
        """Lay out the launches' arguments."""
        return Launcher(self, launches)


def _compile(name: str, ptx: bytes) -> Any:
    log = bytearray(LOG_BYTES)
    options = [cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER, cu.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    result = cu.cuModuleLoadDataEx(ptx + b"\0", len(options), options, [log, LOG_BYTES])
    if result[0] == cu.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        raise FolderError(f"the NVIDIA driver is too old for the PTX of {name}; update it")
    if result[0] == cu.CUresult.CUDA_ERROR_INVALID_PTX:
        reason = log.partition(b"\0")[0].decode(errors="replace")
        raise FolderError(f"the NVIDIA driver refuses the PTX of {name}; delete it and {AGAIN}\n{reason}")
    return checked(result)


def _config(launch: Launch, overlaps: bool) -> Any:
    config = cu.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = *launch.grid, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.kernel.threads, 1, 1
    config.sharedMemBytes = launch.kernel.shared_bytes
    if overlaps and launch.kernel.overlaps:
        attribute = cu.CUlaunchAttribute()
        attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        config.attrs, config.numAttrs = [attribute], 1
    return config


class Launcher:
    """A Queue. The driver takes a pointer to each argument, so all launches share one cell for a tensor's address."""

    def __init__(self, gpu: Gpu, launches: Sequence[Launch]) -> None:
        self.gpu, self.lock = gpu, threading.Lock()
        self.addresses: dict[str, ctypes.c_uint64] = {}
        self.calls = []
        for launch in launches:
            cells = [
                self.addresses.setdefault(x, ctypes.c_uint64()) if isinstance(x, str) else NUMBERS[kind](x)
                for kind, x in zip(launch.kernel.params.values(), launch.arguments, strict=True)
            ]
            pointers = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
            # The cells are listed to keep them alive.
            self.calls.append((_config(launch, gpu.overlaps), launch.function, pointers, cells))

    def __call__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        # As in the code that torch.compile writes, since the public call makes a Stream object each time.
        stream = cu.CUstream(torch._C._cuda_getCurrentRawStream(self.gpu.index))
        with self.lock, self.gpu:
            for name, cell in self.addresses.items():
                cell.value = tensors[name].data_ptr()
            for config, function, pointers, _ in self.calls:
                config.hStream = stream
                checked(cu.cuLaunchKernelEx(config, function, ctypes.addressof(pointers), 0))
