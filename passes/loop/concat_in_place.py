"""Let the producers of a concatenation write straight into it, wherever one is stored only for that.

%a = loop.nest (i < 4) ...                            schedule.nest "y" in "concat-in-place" {
%b = loop.nest (i < 6) ...                      =>      schedule.store_into
%y = loop.nest (i < 10) ...                           }
  if (i < 4) %a[i] else %b[i - 4]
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
from toroid.passes.steps.store_into.concatenation import Concatenation


@dataclass(frozen=True)
class ConcatInPlace(ModulePass):
    """Write the parts of a concatenation where they belong."""

    name = "concat-in-place"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        Scheduler(ctx, op, self.name).run(partial(_choose, ctx))


def _choose(ctx: Context, draft: Draft) -> None:
    if (found := Concatenation.of(draft.op, draft.program.entry)) is not None:
        for producer in found.stored:
            remark(ctx, producer, "written straight into the concatenation at {other}", draft.op)
        draft.store_into()
