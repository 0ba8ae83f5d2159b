"""A description of the machine that code is generated for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Target:
    """What passes and the LLVM backend need to know about a CPU."""

    triple: str
    cpu: str
    features: str
    """In LLVM's spelling: `+avx2,+fma`."""
    vector_bytes: int
    vector_registers: int
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    cores: int = 4

    @staticmethod
    def named(name: str) -> Target:
        """`host`, or one of the fixed machines `avx2`, `avx512` and `neon`."""
        if name == "host":
            return _host()
        if name not in MACHINES:
            raise ValueError(f"unknown machine {name!r}; choose from host, {', '.join(MACHINES)}")
        return MACHINES[name]


MACHINES = {
    "avx2": Target("x86_64-unknown-linux-gnu", "haswell", "", 32, 16),
    "avx512": Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 64, 32, l2_bytes=1 << 20),
    "neon": Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 16, 32, l1_bytes=64 << 10),
}


@cache
def _host() -> Target:
    from llvmlite import binding

    triple = binding.get_process_triple()
    features = binding.get_host_cpu_features()
    wide = all(features.get(f"avx512{part}") for part in ("f", "bw", "dq", "vl"))
    return Target(
        triple,
        binding.get_host_cpu_name(),
        features.flatten(),
        vector_bytes=64 if wide else 32 if features.get("avx") else 16,
        vector_registers=32 if wide or not triple.startswith("x86") else 16,
        l1_bytes=_cache_bytes(0) or Target.l1_bytes,
        l2_bytes=_cache_bytes(2) or Target.l2_bytes,
        cores=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
    )


def _cache_bytes(index: int) -> int | None:
    try:
        size = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text()
        return int(size.strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return None
