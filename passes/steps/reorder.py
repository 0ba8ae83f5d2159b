"""Permute axes of one loop, or of plain loops that hold nothing but each other.

    for (i < 4, j < 3, k < 8)      reorder [k, i]  =>      for (k < 8, j < 3, i < 4)

Iterations are independent and a reduction takes its terms in any order, so only serial axes have an order to keep.
"""

from __future__ import annotations

from dataclasses import replace

from toroid.dialects import schedule
from toroid.passes.steps import places, tree
from toroid.passes.steps.tree import Axis, Loop, Nest, Refused


def check(nest: Nest, step: schedule.ReorderOp) -> tuple[Nest, Loop]:
    nest, loop = places.in_one_loop(nest, step.axes.data)
    before, after = ([a.name for a in axes if a.kind.is_in_order] for axes in (loop.axes, _permuted(loop, step)))
    if before != after:
        raise Refused(f"{', '.join(before)} are serial, and must stay in that order")
    return nest, loop


def rewrite(_: Nest, step: schedule.ReorderOp, found: tuple[Nest, Loop]) -> Nest:
    nest, loop = found
    return tree.replaced(nest, loop, replace(loop, axes=_permuted(loop, step)))


def _permuted(loop: Loop, step: schedule.ReorderOp) -> tuple[Axis, ...]:
    moved = (loop.axes[loop.names.index(name)] for name in step.axes.data)
    return tuple(next(moved) if axis.name in step.axes.data else axis for axis in loop.axes)
