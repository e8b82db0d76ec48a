"""Runs the kernels on a GPU if there is one, and otherwise in Kerf's simulator, on tensors of the CPU."""

import json
import os
import shutil
import struct
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
import torch

import kerf.driver
import kerf.program

HERE = Path(__file__).parent
PACKING = {"i32": "<i", "i64": "<q", "f32": "<f"}


class Simulator:
    """A kerf.device.Device."""

    name, capability, multiprocessors, shared_bytes = "the simulator", 90, 2, 227 << 10

    def __init__(self, process: Any) -> None:
        self.process = process

    def load(self, kernel: Any, ptx: bytes, wants_l1: bool) -> None:
        pass

    def prepare(self, launches: Sequence[Any]) -> Any:
        def queue(tensors: Any) -> None:
            for launch in launches:
                self.launch(tensors, *launch)

        return queue

    def launch(self, tensors: Any, kernel: Any, _: None, grid: tuple[int, int], arguments: Sequence[Any]) -> None:
        buffers: dict[int, Any] = {}
        described = []
        for kind, x in zip(kernel.params.values(), arguments, strict=True):
            if kind == "ptr":
                storage = tensors[x].untyped_storage()
                buffers[storage.data_ptr()] = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()
                index = list(buffers).index(storage.data_ptr())
                described.append({"buffer": index, "bits": tensors[x].data_ptr() - storage.data_ptr()})
            else:
                described.append({"bits": int.from_bytes(struct.pack(PACKING[kind], x), "little")})
        sizes = [len(buffer) for buffer in buffers.values()]
        request = {
            "kernel": kernel.name,
            "grid": {"x": grid[0], "y": grid[1]},
            "buffers": sizes,
            "arguments": described,
        }
        self.process.stdin.writelines([json.dumps(request).encode() + b"\n", *buffers.values()])
        self.process.stdin.flush()
        if (fault := self.process.stdout.readline()) != b"\n":
            raise RuntimeError(f"{kernel.name}: {fault.decode() or 'the simulator ended'}")
        for buffer in buffers.values():
            self.process.stdout.readinto(buffer)


@pytest.fixture(scope="session")
def kernels() -> Path:
    """The shipped kernel folder, or KERF_KERNELS."""
    return Path(os.environ.get("KERF_KERNELS", HERE.parent.parent / "generated"))


@pytest.fixture(scope="session")
def simulator(tmp_path_factory: Any) -> Iterator[Simulator]:
    if not shutil.which("go"):
        pytest.skip("there is no GPU, and the simulator needs Go")
    binary = tmp_path_factory.mktemp("simulator") / "simulator"
    subprocess.run(["go", "build", "-buildvcs=false", "-o", binary, "."], cwd=HERE / "simulator", check=True)
    command = [binary, HERE / "simulator" / "spec.yaml"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Simulator(process)


@pytest.fixture
def device(request: Any, monkeypatch: Any) -> Iterator[str]:
    """Where tensors go. Memory from torch.empty holds NaN or the largest integer, so that reading it shows."""
    torch.manual_seed(0)
    if torch.cuda.is_available():
        yield "cuda"
        return
    simulator = request.getfixturevalue("simulator")
    monkeypatch.setattr(kerf.driver, "open_device", lambda _: simulator)
    torch.use_deterministic_algorithms(True)
    yield "cpu"
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def chip(device: str, monkeypatch: Any) -> Iterator[Any]:
    """The device that the next cache opens, for a test to give it other figures."""
    opened = kerf.driver.open_device(torch.empty(0, device=device).device)
    monkeypatch.setattr(kerf.driver, "open_device", lambda _: opened)
    figures = dict(vars(opened))
    kerf.program.programs.clear()
    yield opened
    vars(opened).clear()
    vars(opened).update(figures)
    kerf.program.programs.clear()
