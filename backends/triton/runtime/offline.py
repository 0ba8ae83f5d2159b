"""Compile a module's kernels for a GPU that is not there, and read what they need of it.

Each launch statement runs as it is printed, through Triton's own launcher, up to the point of starting the kernel.
So its options and the specialisation on its arguments are those of a real run.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from toroid.backends.runtime.arrays import torch_arrays
from toroid.backends.triton.printing.module import PythonModule
from toroid.backends.triton.runtime.executable import load
from toroid.dialects.core.machines import Gpu
from toroid.dialects.core.types import layout_of
from toroid.dialects.index import Expr


@dataclass(frozen=True)
class Binary:
    name: str
    assembly: str
    """PTX, or AMDGCN."""
    code: bytes
    shared_bytes: int

    def resources(self) -> tuple[int, int]:
        """Of an NVIDIA binary: the registers of a thread, and the bytes of its stack, which is where spills go."""
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "kernel.cubin")).write_bytes(self.code)
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", path], text=True)
        registers, stack = (int(re.findall(rf"\b{field}:(\d+)", usage)[0]) for field in ("REG", "STACK"))
        return registers, stack


def compile_offline(printed: PythonModule, gpu: Gpu, *, offset: int = 0) -> list[Binary]:
    """For the typical sizes, and buffers that start `offset` elements past an aligned address."""
    with mock.patch.object(torch.version, "hip", None if gpu.arch.startswith("sm_") else "any"):
        namespace, binaries = vars(load(printed.source, interpreted=False)), list[Binary]()
    namespace["stream"] = namespace["Stream"](torch.device("meta"))
    with _pretending(gpu, binaries):
        for launchable in printed.kernels.values():
            buffers, hints = {}, launchable.hints
            for argument in launchable.functions[0].block.args:
                layout = layout_of(argument)
                dtype, (shape, strides) = torch_arrays().torch_dtypes[layout.dtype], layout.evaluate(hints)
                memory = torch.empty(offset + max(layout.span.evaluate(hints), 1), dtype=dtype, device="meta")
                buffers[f"_{argument.index}"] = memory.as_strided(shape, strides, offset)
            exec(launchable.statement(list(buffers), partial(_typical, hints)), namespace | buffers)
    return binaries


def _typical(hints: Mapping[str, int], size: Expr) -> str:
    return str(size.evaluate(hints))


@contextmanager
def _pretending(gpu: Gpu, binaries: list[Binary]) -> Iterator[None]:
    nvidia = gpu.arch.startswith("sm_")
    target = GPUTarget("cuda" if nvidia else "hip", int(gpu.arch[3:]) if nvidia else gpu.arch, gpu.warp_size)
    driver = SimpleNamespace(
        get_current_target=lambda: target, get_current_device=lambda: gpu.arch, get_current_stream=lambda device: 0
    )
    launch = JITFunction.run

    def compile_only(kernel: Any, *args: Any, **options: Any) -> None:
        built = launch(kernel, *args, **{**options, "warmup": True})
        assembly, code = (built.asm[key] for key in (("ptx", "cubin") if nvidia else ("amdgcn", "hsaco")))
        binaries.append(Binary(kernel.__name__, assembly, code, built.metadata.shared))

    def try_each(tuner: Any, *args: Any, **options: Any) -> None:
        for config in tuner.configs:
            partial(compile_only, tuner.fn, *args)(**options, **config.all_kwargs())

    with (
        mock.patch.object(type(triton.runtime.driver), "active", driver),
        mock.patch.object(JITFunction, "run", compile_only),
        mock.patch.object(Autotuner, "run", try_each),
    ):
        yield
