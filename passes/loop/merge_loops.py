"""Merge neighbouring axes that every access walks through as one.

    %y = loop.nest (i < 4, j < 3) ...             schedule.nest "y" in "merge-loops" {
      loop.load %x[i, j]                   =>       schedule.merge [i, j] into i
                                                  }

The load becomes `%x[i floordiv 3, i mod 3]`. That is only notation: axes merge only if it cancels in every address.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.types import delinearised
from toroid.dialects.index import Expr, Ranges, simplify, undivided
from toroid.passes.analysis.nests import evaluated_exprs, ranges_of
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.scheduler import Scheduler

Groups = list[list[Axis]]

_SHORT_ROW = 32


@dataclass(frozen=True)
class MergeLoops(ModulePass):
    """Merge axes that are contiguous in every access."""

    name = "merge-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        Scheduler(ctx, op, self.name).run(_choose, renames=True)


def _choose(draft: Draft) -> None:
    nest = draft.op
    if nest.contraction() is not None or nest.has_inner_contraction():
        return
    ranges = ranges_of(nest)
    for group in [group for op in nest.walk() if isinstance(op, loop.Loop) for group in _groups(op, ranges)]:
        if len(group) > 1:
            with draft.attempt():
                draft.merge(*(axis.name for axis in group), into=group[0].name)


def _groups(op: loop.Loop, ranges: Ranges) -> Groups:
    axes = op.axes.data
    if len(axes) < 2 or count(axes) == 0:
        return [[axis] for axis in axes]
    exprs = evaluated_exprs(op, ranges)
    conditions = {x for each in op.walk() if isinstance(each, loop.IfOp) for x in each.conditions.data}
    groups = [[axes[0]]]
    for axis in axes[1:]:
        # A condition on an outer axis becomes a mask, which pays for short rows if a few cuts of the loop remove it.
        is_short = 0 < (count(axes[axes.index(axis) :]).constant or 0) < _SHORT_ROW
        is_short &= len(conditions) <= 2 and not any(each.extent.names for each in groups[-1])
        if _walked_as_one([*groups[-1], axis], exprs, conditions if is_short else (), ranges):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups


def _walked_as_one(group: Sequence[Axis], exprs: Iterable[Expr], conditions: Container[Expr], ranges: Ranges) -> bool:
    merged = Axis(group[0].name, count(group))
    names, inside = _split(group, merged), ranges.inside([merged])

    def divisions(expr: Expr) -> int:
        return sum(not call.names.isdisjoint(names) for call in expr.calls())

    def after(expr: Expr) -> Expr:
        found = simplify(expr.substitute(names), inside)
        return undivided(found, inside) if expr in conditions else found

    return all(divisions(after(expr)) <= divisions(expr) for expr in exprs)


def _split(group: Sequence[Axis], merged: Axis) -> dict[str, Expr]:
    index = delinearised(Expr.of(merged.name), [axis.extent for axis in group])
    return {axis.name: i for axis, i in zip(group, index, strict=True)}
