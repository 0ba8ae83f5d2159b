"""Split an axis where that removes a division or a modulo.

    %y = loop.nest (i < 48) ...                         schedule.nest "y" in "split-axes" {
      loop.load %x[i mod 16, i floordiv 16]      =>       schedule.factor i as [3, 16] into [outer, inner]
                                                        }

It is the inverse of `merge-loops`, which joins again what turns out to be contiguous.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.fields import Axis
from toroid.dialects.core.op import Op
from toroid.dialects.index import Expr, Ranges, simplify
from toroid.passes.analysis.nests import evaluated_exprs, ranges_of
from toroid.passes.choices import Choices
from toroid.passes.context import choices_of
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.scheduler import Scheduler

Extents = dict[Axis, tuple[Expr, ...]]
"""The extents of the parts of each axis, outermost first."""

_MOST_ROUNDS = 3


@dataclass(frozen=True)
class SplitAxes(ModulePass):
    """Split axes to remove divisions."""

    name = "split-axes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        Scheduler(ctx, op, self.name).run(partial(_choose, choices_of(ctx, op)), renames=True)


def _choose(choices: Choices, draft: Draft) -> None:
    if draft.op.contraction() is not None or draft.op.has_inner_contraction():
        return
    for _ in range(_MOST_ROUNDS):
        with draft.estimate() as nest:
            parts = _plan(nest, draft.program.entry, choices)
        if not parts:
            return
        for axis, extents in parts.items():
            with draft.attempt():
                draft.factor(axis.name, **dict(zip(draft.fresh("outer", "inner"), extents, strict=True)))


def _plan(nest: loop.NestOp, entry: Entry, choices: Choices) -> Extents:
    if not any(any(e.calls()) for op in nest.walk() if isinstance(op, Op) for e in op.exprs()):
        return {}
    ranges, parts = ranges_of(nest), Extents()
    exprs = evaluated_exprs(nest, ranges)
    for op in nest.walk():
        if not isinstance(op, loop.Loop) or (isinstance(op, loop.ForOp) and op.is_ordered):
            continue
        for axis in op.axes.data:
            for outer, inner in _splits_that_help(axis, exprs, ranges):
                if choices.splits_axis(entry.estimate(inner), innermost=axis == op.axes.data[-1]):
                    parts[axis] = outer, inner
                    break
    return parts


def _splits_that_help(axis: Axis, exprs: Sequence[Expr], ranges: Ranges) -> Iterator[tuple[Expr, Expr]]:
    """The outer and inner extents of each split after which fewer divisions mention the axis."""
    calls = [call for expr in exprs for call in expr.calls() if call.divides and axis.name in call.names]
    steps = ((call.right, call.left.stride(axis.name)) for call in calls)
    for inner in dict.fromkeys(divisor.divided_exactly(step) for divisor, step in steps if step is not None):
        outer = None if inner is None or not ranges.proves(inner) else axis.extent.divided_exactly(inner)
        if inner is None or outer is None or {inner, outer} & {Expr.of(0), Expr.of(1)} or not ranges.proves(outer):
            continue
        inside = ranges.inside([("$outer", outer), ("$inner", inner)])
        after = (simplify(expr.substitute({axis.name: inner * "$outer" + "$inner"}), inside) for expr in exprs)
        if sum(c.divides and not c.names.isdisjoint(("$outer", "$inner")) for e in after for c in e.calls()) < len(
            calls
        ):
            yield outer, inner
