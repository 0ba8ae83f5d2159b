"""The options of a compilation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from xdsl.passes import ModulePass

from toroid.passes.choices import Choices
from toroid.passes.pipeline import PipelineSpec, resolve

_ALLOWED = {"target": ("cpu", "interp"), "fallback": ("allow", "error")}


@dataclass(frozen=True)
class Options:
    """The keyword arguments of `toroid.compile`, which are also the `options` of `torch.compile`."""

    target: str = "cpu"
    pipeline: PipelineSpec | None = None
    choices: Choices | None = None
    fallback: str = "allow"
    # These three only permit optimisations, and none of those exists yet.
    freeze: bool = False
    autotune: bool = False
    cuda_graphs: bool = False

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

    def passes(self) -> list[ModulePass]:
        default = "cpu" if self.target == "cpu" else ""
        return resolve(default if self.pipeline is None else self.pipeline)
