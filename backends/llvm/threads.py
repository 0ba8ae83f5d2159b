"""The `parallel_for` that generated code receives."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache
from importlib import resources

from toroid.backends.llvm import compiler
from toroid.dialects.target import Target


def parallel_for() -> tuple[int, int]:
    """The function's address, and how many threads to use.

    Where PyTorch is loaded this is its OpenMP runtime, because two pools that spin would starve each other.
    """
    torch = sys.modules.get("torch")
    if torch is None:
        return _own_pool(), Target.named("host").cores
    return _openmp(torch._C.__file__) or _own_pool(), torch.get_num_threads()


@cache
def _openmp(library: str) -> int | None:
    function = getattr(ctypes.CDLL(library), "GOMP_parallel", None)
    return None if function is None else ctypes.cast(function, ctypes.c_void_p).value


@cache
def _own_pool() -> int:
    text = resources.files(__package__).joinpath("pool.ll").read_text()
    host = Target.named("host")
    code = compiler.to_object(f'target triple = "{host.triple}"\n{text}', host)
    library = compiler.load(code, ["toroid_pool_init", "toroid_parallel_for"])
    library.detach()  # its threads run until the process ends, so it must never be unloaded
    reset = ctypes.CFUNCTYPE(None)(library["toroid_pool_init"])
    reset()
    os.register_at_fork(after_in_child=reset)
    return int(library["toroid_parallel_for"])
