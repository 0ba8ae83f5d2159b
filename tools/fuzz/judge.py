"""Compile one program, and hold its results, and eager's, to the bounds that its graph gives."""

from __future__ import annotations

import random
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

import toroid
from toroid.backends.runtime.arrays import torch_arrays
from toroid.dialects import graph
from toroid.dialects.core.machines import MACHINES
from toroid.options import Options
from toroid.passes.steps.apply_schedule import ApplySchedule
from toroid.tools.fuzz.choices import ErraticChoices
from toroid.tools.fuzz.eager import Eager
from toroid.tools.fuzz.intervals import Interval
from toroid.tools.fuzz.oracle import bounds_of
from toroid.tools.fuzz.programs import Function, Program
from toroid.tools.fuzz.schedules import RandomSchedule

_SLACK = 4
"""In units in the last place, for each step of whatever does not run the very graph that the bounds come from."""


class Unfit(Exception):
    """The program tests nothing: PyTorch can't run or trace it, or part of it would run through ATen."""


@dataclass(frozen=True)
class Trial:
    """How a program is compiled."""

    seed: int
    route: str = "from_torch"
    """Or `torch.compile`, or `dynamic` for that with symbolic sizes."""
    machine: str = "host"
    """Whose tile shapes to use, or `erratic` for random choices. The code always runs on the host."""
    options: Mapping[str, Any] = field(default_factory=dict)
    device: str = "cpu"
    has_schedule: bool = False
    """Whether each nest gets random steps."""

    @staticmethod
    def drawn(seed: int, options: Mapping[str, Any], device: str = "cpu", *, has_schedule: bool = False) -> Trial:
        draw = random.Random(f"trial {seed}")
        (route,) = draw.choices(["from_torch", "torch.compile", "dynamic"], [88, 5, 7])
        return Trial(seed, route, draw.choice(["host", *MACHINES, *["erratic"] * 4]), options, device, has_schedule)

    def compile_options(self, program: Program) -> dict[str, Any]:
        """A program whose values are not all finite is not trimmed, since that step may lose those."""
        choices, trims = toroid.Choices(MACHINES.get(self.machine)), program.is_finite()
        if self.machine == "erratic":
            choices = ErraticChoices(self.seed, trims=trims)
        options = {"choices": choices, "cache": False, "fallback": "error", **self.options}
        return {**options, "pipeline": self._with_schedule(trims)} if self.has_schedule else options

    def _with_schedule(self, trims: bool) -> list[ModulePass]:
        """The interpreter runs the loops that the steps leave."""
        target = self.options.get("target")
        passes = Options.of({"target": "cpu" if target == "interp" else target}).on(self.device).passes()
        at = next(at for at, each in enumerate(passes) if each.name.startswith("tile-"))
        rest = [ApplySchedule()] if target == "interp" else passes[at:]
        return [*passes[:at], RandomSchedule(self.seed, passes[at].name == "tile-triton", trims), *rest]


@dataclass(frozen=True)
class Failure:
    kind: str
    """The same for failures that probably have one cause."""
    message: str


def imported(program: Program) -> ModuleOp:
    return toroid.from_torch(program.function(), program.arguments())


def judge(program: Program, trial: Trial) -> Failure | None:
    try:
        with Eager() as mode:
            eager = _observed(program.function(), program)
    except (RuntimeError, IndexError, ValueError) as error:
        raise Unfit(str(error)) from None
    try:
        return _judge(program, trial, eager, is_ambiguous=mode.is_ambiguous)
    except Unfit:
        raise
    except Exception as error:
        if "forbids running it through ATen" in str(error):  # with symbolic sizes, less is native
            raise Unfit(str(error)) from None
        _check_pytorch_can_trace(program, trial)
        summary = f"{type(error).__name__}: {error}"
        return Failure(re.sub(r"\d+", "", summary.strip().splitlines()[0])[:60], summary)


def _judge(program: Program, trial: Trial, eager: Sequence[Tensor], *, is_ambiguous: bool) -> Failure | None:
    module = imported(program)
    if any(isinstance(op, graph.ExternOp) for op in module.walk()):
        raise Unfit("an operator runs through ATen")
    arguments = [torch_arrays().to_numpy(x) for x in program.arguments()]
    tight = bounds_of(module, arguments)

    def strays(found: Sequence[Tensor], slack: int) -> str | None:
        message = _first_stray(found, tight)
        return _first_stray(found, bounds_of(module, arguments, slack)) if message and slack else message

    if not is_ambiguous and (message := strays(eager, _SLACK)):
        return Failure("import", f"eager disagrees with the imported graph: {message}")
    if trial.route == "from_torch":
        compiled: Function = toroid.compile(module, **trial.compile_options(program))
    else:
        compiled = _through_dynamo(program, trial, backend="toroid", options=trial.compile_options(program))
    with nullcontext() if trial.device == "cpu" else torch.device(trial.device):
        found = _observed(compiled, program)
    same_graph = trial.route == "from_torch" and trial.options.get("target") != "triton"
    if message := strays(found, 0 if same_graph else _SLACK):
        return Failure("wrong", message)
    if not program.has_gradients and _sharing(found) != _sharing(eager):
        return Failure("memory", f"tensors share memory as {_sharing(found)}, and in eager as {_sharing(eager)}")
    return None


def _through_dynamo(program: Program, trial: Trial, **how: Any) -> Function:
    torch.compiler.reset()
    return program.function(lambda f: torch.compile(f, fullgraph=True, dynamic=trial.route == "dynamic", **how))


def _check_pytorch_can_trace(program: Program, trial: Trial) -> None:
    try:
        _observed(_through_dynamo(program, trial, backend="aot_eager"), program)
    except Exception as error:
        raise Unfit(str(error)) from None


def _observed(function: Function, program: Program) -> list[Tensor]:
    """The results, and then the arguments as they are afterwards."""
    arguments = program.arguments()
    results = function(*arguments)
    return [*([results] if isinstance(results, Tensor) else results), *arguments]


def _sharing(tensors: Sequence[Tensor]) -> list[int]:
    owners = [tensor.untyped_storage().data_ptr() for tensor in tensors]
    return [owners.index(owner) for owner in owners]


def _first_stray(tensors: Sequence[Tensor], bounds: Sequence[Interval]) -> str | None:
    for position, (tensor, bound) in enumerate(zip(tensors, bounds, strict=True)):
        found = torch_arrays().to_numpy(tensor.cpu())
        if (found.dtype, found.shape) != (bound.low.dtype, bound.low.shape):
            return f"tensor {position} is {found.dtype}{list(found.shape)}, not {bound.dtype}{list(bound.low.shape)}"
        with np.errstate(all="ignore"):
            outside = np.argwhere(~bound.holds(found))
        if len(outside):
            index = tuple(outside[0].tolist())
            return (
                f"{len(outside)} of {found.size} elements of tensor {position} are out of bounds; at {list(index)}, "
                f"{found[index].item()!r} is not from {bound.low[index].item()!r} to {bound.high[index].item()!r}"
            )
    return None
