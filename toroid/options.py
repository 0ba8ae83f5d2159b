"""The options of a compilation."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from xdsl.passes import ModulePass

from toroid.passes.choices import Choices
from toroid.passes.gpu.launches import CaptureGraphs, Synchronize
from toroid.passes.gpu.tile import TileForGpu
from toroid.passes.pipeline import PipelineSpec, resolve

_ALLOWED = {"target": ("cpu", "triton", "interp"), "fallback": ("allow", "error")}


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `toroid.compile`, which are also the `options` of `torch.compile`."""

    target: str | None = None
    """By default it follows the device."""
    pipeline: PipelineSpec | None = None
    choices: Choices | None = None
    fallback: str = "allow"
    freeze: bool = False
    autotune: bool = False
    cuda_graphs: bool = False
    synchronize: bool = False
    remarks: bool = False

    @staticmethod
    def of(given: Mapping[str, Any]) -> Options:
        known = [field.name for field in fields(Options)]
        for name, value in given.items():
            if name not in known:
                raise TypeError(f"unknown option {name!r}; the options are {', '.join(known)}")
            if name in _ALLOWED and value is not None and value not in _ALLOWED[name]:
                raise ValueError(f"{name} must be {' or '.join(map(repr, _ALLOWED[name]))}, not {value!r}")
        if not isinstance(given.get("choices"), Choices | None):
            raise TypeError(f"choices must be an instance of toroid.Choices, not {given['choices']!r}")
        chosen = {name: value for name, value in given.items() if value is not None}
        if "pipeline" in chosen:
            chosen["pipeline"] = resolve(chosen["pipeline"])
        return Options(**chosen)

    def on(self, device: str | None) -> Options:
        """With the target that suits a device, unless one was asked for."""
        return replace(self, target=self.target or ("cpu" if device in (None, "cpu") else "triton"))

    def passes(self) -> list[ModulePass]:
        passes = resolve(
            ("" if self.target == "interp" else str(self.target)) if self.pipeline is None else self.pipeline
        )
        torch = sys.modules.get("torch")
        if torch is not None and torch.are_deterministic_algorithms_enabled():  # the winner of a race may vary too
            passes = [TileForGpu(deterministic=True) if isinstance(each, TileForGpu) else each for each in passes]
        elif self.autotune:
            passes = [replace(each, autotune=True) if isinstance(each, TileForGpu) else each for each in passes]
        if self.target == "triton":
            passes += [*[CaptureGraphs()] * bool(self.cuda_graphs), *[Synchronize()] * bool(self.synchronize)]
        return passes
