"""Batch invariance: the order in which a float reduction takes its terms depends on nothing but their number.

A product takes them one by one, and any other reduction or scan in 16 lanes, however short it is: its length may be
symbolic in the next compilation. Where the target asks for this, a step that would change the order is refused.
"""

from __future__ import annotations

from collections.abc import Iterator

from toroid.dialects import loop, schedule
from toroid.dialects.core.types import dtype_of
from toroid.passes.steps import tree
from toroid.passes.steps.tree import Contraction, Loop, Nest, Refused


def ordered_loops(nest: Nest) -> Iterator[Loop]:
    for node in tree.inside(nest.root.body.nodes):
        if isinstance(node, Loop):
            scans = (x for each in node.body.nodes if tree.is_op(each, loop.ScanOp) for x in each.results)
            if any(dtype_of(x).is_float for x in (*node.results, *scans)):
                yield node


def lanes_of(node: Loop) -> int:
    return 1 if isinstance(node, Contraction) else 16


def check(nest: Nest, step: schedule.Step) -> None:
    loops = {axis.name: (node, axis) for node in ordered_loops(nest) for axis in node.axes if axis.most != 1}
    node, axis = loops.get(getattr(getattr(step, "axis", None), "data", ""), (None, None))
    match step:
        case schedule.ComputeWithOp():
            changes = True
        case schedule.ReorderOp():
            changes = len(loops.keys() & set(step.axes.data)) > 1
        case _ if node is None or axis is None:
            changes = False
        case schedule.SplitOp():
            changes = axis.most.ceildiv(step.by.data) != 1
        case schedule.VectorizeOp():
            changes = step.lanes.data != lanes_of(node) or sum(each.most != 1 for each in node.axes) > 1
        case _:
            changes = not isinstance(step, schedule.FactorOp | schedule.PackOp | schedule.ParallelOp)
    if changes:
        raise Refused("it would change the order of a sum, which batch invariance fixes")
