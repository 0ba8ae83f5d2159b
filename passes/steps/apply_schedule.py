"""Take the stated steps, as the tiler does, but leave the nests as loops that can be read or run.

    schedule.nest "y" {                                  %y = loop.nest scheduled (i < 100 lanes 16) ...
      schedule.vectorize i lanes 16              =>
    }
    %y = loop.nest (i < 100) ...

With `steps=3` it takes only the first three of each block, and drops the others.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import schedule
from toroid.passes.steps.scheduler import Scheduler


@dataclass(frozen=True)
class ApplySchedule(ModulePass):
    """Take the steps of the schedule, without making kernels."""

    name = "apply-schedule"

    steps: int = schedule.MOST_STEPS
    gpu: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        Scheduler(ctx, op, on_gpu=self.gpu).apply_stated(max(self.steps, 0))
