"""Compute the input of a stencil one strip at a time, with its halo, in place of storing it whole.

    %a = loop.nest (i < 994) ... f(%x[i])            schedule.nest "y" in "fuse-stencils" {
    %y = loop.nest (i < 992) ...            =>         schedule.split i by 32 into [strip, line]
      %a[i] + %a[i + 2]                                schedule.compute_at "a" at strip as part
                                                     }

The halo is computed twice, and `Choices.computes_per_strip` weighs that. A chain of stencils fuses from its end.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.fields import count
from toroid.dialects.core.types import layout_of
from toroid.dialects.index import product
from toroid.passes.analysis.nests import (
    loads_by_tensor,
)
from toroid.passes.choices import Choices
from toroid.passes.context import choices_of, remark
from toroid.passes.loop.fusion_cost import bytes_of, is_read_only_by
from toroid.passes.steps import compute_at
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.names import placed_later
from toroid.passes.steps.scheduler import Scheduler
from toroid.passes.steps.tree import Refused


@dataclass(frozen=True)
class FuseStencils(ModulePass):
    """Compute the producers of stencils strip by strip."""

    name = "fuse-stencils"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        Scheduler(ctx, op, self.name).run(partial(_choose, ctx, placed_later(op)), backwards=True)


def _choose(ctx: Context, kept_apart: Container[str], draft: Draft) -> None:
    largest = 2 * choices_of(ctx, draft.op).largest_fusion(on_gpu=False)

    def is_plain(producer: loop.NestOp) -> bool:
        ops = [*draft.op.walk(), *producer.walk()]
        if len(ops) > largest or any(isinstance(op, loop.ContractOp | loop.UpdateOp | loop.SortOp) for op in ops):
            return False
        store = producer.store_of(0)
        return store is not None and store.parent is producer.block

    if all(x.name_hint not in kept_apart for x in draft.op.inputs()):
        strip = by_strips(ctx, draft, is_plain, "")
        while strip:
            strip = by_strips(ctx, draft, is_plain, strip)


def by_strips(ctx: Context, draft: Draft, is_wanted: Callable[[loop.NestOp], bool], strip: str) -> str:
    """Compute one producer of a large input at the axis `strip`, or at a new one. Returns the axis, if it did."""
    entry, choices, consumer = draft.program.entry, choices_of(ctx, draft.op), draft.op
    for tensor, loads in loads_by_tensor(consumer).items():
        size, producer = bytes_of(tensor, entry), tensor.owner
        if (
            not isinstance(producer, loop.NestOp)
            or len(producer.results) > 1
            or not choices.computes_per_strip(size, 1)
        ):
            continue
        if producer.is_scheduled or not is_wanted(producer) or not is_read_only_by(tensor, consumer):
            continue
        with draft.attempt():
            at, (name,) = strip or _cut_into_strips(draft, size, choices), draft.fresh("part")
            found = compute_at.placement(draft.tree, at, producer)
            points = product(axis.most for axis in (*found.place.outer_axes, found.place.axis))
            computed = entry.estimate(points * product(span.most for span in found.region))
            evaluations = computed / entry.estimate(layout_of(tensor).count)
            fuses = choices.computes_per_strip(size, evaluations)
            outcome = "fused with {other} by strips," if fuses else "not fused with {other}: by strips it would be"
            remark(ctx, loads[0], f"{outcome} computed {evaluations:.2f} times over", producer)
            if not fuses:
                raise Refused("the halo is too large")
            draft.compute(draft.program.name_among(producer, draft.program.producers(consumer)), at, name)
            return at
    return ""


def _cut_into_strips(draft: Draft, needed_bytes: int, choices: Choices) -> str:
    """Split the outermost axis whose strips fit in cache."""
    axes, estimate = draft.op.axes.data, draft.program.entry.estimate
    for at, axis in enumerate(axes):
        rows = estimate(count(axes[: at + 1]))
        if 0 < (length := choices.strip_length(rows, 3 * needed_bytes // rows)) < estimate(axis.extent):
            return draft.split(axis.name, length, *draft.fresh("strip", "line")).outer
    raise Refused("no strip fits")
