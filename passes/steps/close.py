"""Make every open axis serial, which leaves the heuristics nothing to decide.

for (i < 4, j < 100 lanes 16)      close  =>      for (i < 4 serial, j < 100 serial lanes 16)
"""

from __future__ import annotations

from dataclasses import replace

from toroid.dialects import schedule
from toroid.passes.steps import tree
from toroid.passes.steps.tree import Axis, Loop, Nest, Node


def check(nest: Nest, step: schedule.CloseOp) -> None:
    """Any loop can run in order."""


def rewrite(nest: Nest, step: schedule.CloseOp, _: None) -> Nest:
    def close(node: Node) -> list[Node] | None:
        if not isinstance(node, Loop):
            return None
        bodies = tuple(replace(body, nodes=tree.mapped(body.nodes, close)) for body in node.bodies)
        return [replace(node, axes=tuple(map(_closed, node.axes)), bodies=bodies)]

    return tree.with_root(nest, tree.mapped([nest.root], close))


def _closed(axis: Axis) -> Axis:
    return replace(axis, kind=replace(axis.kind, order="serial")) if axis.kind.order == "open" else axis
