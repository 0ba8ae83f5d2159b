"""Say how a GPU runs each program.

nest (...)      launch warps 4 stages 3  =>      nest (...) launch [4, 3, 1]
"""

from __future__ import annotations

from dataclasses import replace

from toroid.dialects import schedule
from toroid.passes.steps.tree import Nest, Refused

_MOST_WARPS = 32
_MOST_STAGES = 16


def check(nest: Nest, step: schedule.LaunchOp) -> None:
    if not nest.on_gpu:
        raise Refused("it is for a GPU, and this is a CPU")
    if step.warps.data.bit_count() != 1 or step.warps.data > _MOST_WARPS or step.stages.data > _MOST_STAGES:
        raise Refused(f"the warps are a power of two up to {_MOST_WARPS}, and the stages at most {_MOST_STAGES}")


def rewrite(nest: Nest, step: schedule.LaunchOp, _: None) -> Nest:
    return replace(nest, launch=(step.warps.data, step.stages.data, step.team.data))
