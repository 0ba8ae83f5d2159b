"""Let the producer of a padded tensor write straight into the middle of it, unless it would have to transpose.

%a = loop.nest (i < 8) ...                           schedule.nest "y" in "pad-in-place" {
%y = loop.nest (i < 10) ...                    =>      schedule.store_into
  if (i >= 1, i < 9) %a[i - 1] else 0                }
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.passes.context import remark
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.scheduler import Scheduler
from toroid.passes.steps.store_into.padding import Padding


@dataclass(frozen=True)
class PadInPlace(ModulePass):
    """Write a tensor into the middle of its padding."""

    name = "pad-in-place"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        Scheduler(ctx, op, self.name).run(partial(_choose, ctx))


def _choose(ctx: Context, draft: Draft) -> None:
    if (found := Padding.of(draft.op, draft.program.entry)) is not None and found.keeps_order:
        remark(ctx, found.tensor.op, "written straight into its padding at {other}", draft.op)
        draft.store_into()
