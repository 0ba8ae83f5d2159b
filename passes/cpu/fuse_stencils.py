"""Compute the input of a stencil one strip at a time, with its halo, in place of storing it whole.

    %a = loop.nest (i < 994) ... f(%x[i])            schedule.nest "y" in "fuse-stencils" {
    %y = loop.nest (i < 992) ...            =>         schedule.split i by 32 into [strip, line]
      %a[i] + %a[i + 2]                                schedule.compute_at "a" at strip as part
                                                     }

The halo is computed twice, and `Choices.computes_per_strip` weighs that. A chain of stencils fuses from its end.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.passes.context import choices_of
from toroid.passes.cpu.halos import Strips
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.names import placed_later
from toroid.passes.steps.scheduler import Scheduler


@dataclass(frozen=True)
class FuseStencils(ModulePass):
    """Compute the producers of stencils strip by strip."""

    name = "fuse-stencils"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        Scheduler(ctx, op, self.name).run(partial(_choose, ctx, placed_later(op)), backwards=True)


def _choose(ctx: Context, kept_apart: Container[str], draft: Draft) -> None:
    choices = choices_of(ctx, draft.op)
    largest = 2 * choices.largest_fusion(on_gpu=False)

    def is_plain(producer: loop.NestOp) -> bool:
        ops = [*draft.op.walk(), *producer.walk()]
        if len(ops) > largest or any(isinstance(op, loop.ContractOp | loop.UpdateOp | loop.SortOp) for op in ops):
            return False
        store = producer.store_of(0)
        return store is not None and store.parent is producer.block

    if all(x.name_hint not in kept_apart for x in draft.op.inputs()):
        rule = Strips(is_plain, lambda rows, size: choices.strip_length(rows, 3 * size), choices.computes_per_strip)
        strip = rule.take(ctx, draft)
        while strip:
            strip = rule.take(ctx, draft, strip)
