"""What the two tilers share of their heuristics: following the stated steps, and the last decisions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from toroid.dialects import loop, schedule
from toroid.dialects.core.errors import CompileError
from toroid.dialects.index import product
from toroid.passes.analysis.nests import has_inner_loops
from toroid.passes.steps import fixed_order, invariants, tree
from toroid.passes.steps.draft import Draft
from toroid.passes.steps.emit import emitted
from toroid.passes.steps.program import Program
from toroid.passes.steps.tree import Refused
from toroid.passes.tiling.template import Template

Offer = tuple[Template[Any], Any]

_MOST_UNROLLED_TRIPS = 9
_MOST_UNROLLED_OPS = 160


def drafted(nest: loop.NestOp, program: Program, stated: Iterable[schedule.Step] | None) -> Draft:
    """A draft that has taken the stated steps. Where there are none, each contraction sums over one axis."""
    draft = Draft(nest, program)
    try:
        if nest.is_scheduled:
            invariants.check(draft.tree)
    except Refused as refusal:
        raise CompileError(f"{nest.name}: {refusal}", nest) from None
    for step in stated or ():
        draft.follow(step)
    for op in nest.walk() if stated is None and not nest.is_scheduled else ():
        if isinstance(op, loop.ContractOp) and len(op.axes.data) > 1:
            draft.merge(*op.defines_inside(), into=op.axes.data[0].name)
    return draft


def settle_order(draft: Draft) -> None:
    """Give each float reduction the one order that batch invariance allows."""
    try:
        for node in fixed_order.ordered_loops(draft.tree):
            long = [axis for axis in node.axes if axis.most != 1]
            if len(long) > 1:
                draft.merge(*node.names, into=long[0].name)
            if long and fixed_order.lanes_of(node) > 1 and long[0].kind.lanes == 1:
                draft.vectorize(long[0].name, fixed_order.lanes_of(node))
    except Refused as refusal:
        raise CompileError(f"{draft.op.name}: the order of a sum can't be fixed: {refusal}", draft.op) from None


def chosen_template(step: schedule.TemplateOp, offers: Iterable[Offer]) -> Offer:
    named = {(template.name, str(configuration)): (template, configuration) for template, configuration in offers}
    if (key := (step.template.data, step.configuration.data)) not in named:
        listed = ", ".join(f'"{name}" with "{configuration}"' for name, configuration in named) or "nothing"
        raise CompileError(f"{step.name}: no template offers that for this nest; they offer {listed}", step)
    return named[key]


def is_open(axis: tree.Axis) -> bool:
    return axis.kind.order == "open" and axis.kind.lanes == 1


def unroll_small_loops(draft: Draft, ops: Iterable[loop.Loop]) -> None:
    """`ops` are loops of an estimate of the draft. Steps may have vectorised or merged their axes since."""
    axes = {axis.name: axis for axis in tree.axes_of(tree.inside([draft.tree.root]))}
    dots = {
        name for x in tree.inside([draft.tree.root]) if isinstance(x, tree.Contraction) and x.dot for name in x.names
    }
    for op in ops:
        scalar = [axes[name] for name in op.defines_inside() if name in axes and axes[name].kind.lanes == 1]
        trips = product(axis.extent for axis in scalar).constant or 0
        if not 1 < trips <= _MOST_UNROLLED_TRIPS or has_inner_loops(op):
            continue
        names = [axis.name for axis in scalar if is_open(axis) and not axis.factor and axis.name not in dots]
        if names and trips * sum(1 for _ in op.walk()) <= _MOST_UNROLLED_OPS:
            with draft.attempt():
                draft.unroll(*names)


def leading_open_axes(draft: Draft, *, lanes: bool = False) -> list[str]:
    """The nest's own axes that could be the grid, unless it has one. With `lanes`, vectorised ones count too."""
    axes = draft.tree.root.axes
    can_be = (axis.kind.order == "open" and (lanes or axis.kind.lanes == 1) and not axis.is_ragged for axis in axes)
    return [axis.name for axis, _ in zip(axes, takewhile(bool, can_be), strict=False)]


def is_complete(steps: Sequence[schedule.Step]) -> bool:
    return bool(steps) and isinstance(steps[-1], schedule.CloseOp | schedule.TemplateOp)


@contextmanager
def finished(draft: Draft) -> Iterator[loop.NestOp]:
    """The nest to lower. A template gets it as it was."""
    if draft.handed_to is not None:
        yield draft.op
    else:
        with emitted(draft.tree) as nest:
            yield nest
