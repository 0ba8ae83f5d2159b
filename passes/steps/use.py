"""Compute a tile of a contraction with one instruction for every so many terms.

    for (row < 6 lanes 6 dim 1, column < 64 lanes 64)      use dot for k      for (...)
      contract (k < 256) { ... } by { ... }                     =>              contract (k < 256) dot 1 ...

The operands change sides if the rows of the tile are the contraction's columns. A dot adds its terms in one sum, where
other long sums are taken in blocks.
"""

from __future__ import annotations

from dataclasses import replace

from toroid.dialects import schedule
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.tree import Contraction, Nest, Refused

INSTRUCTIONS = ("dot",)


def check(nest: Nest, step: schedule.UseOp) -> Place:
    """`invariants.py` has what a dot needs of its tile, since later steps must keep that too."""
    if step.instruction.data not in INSTRUCTIONS:
        raise Refused(f"there is no instruction {step.instruction.data}; choose from {', '.join(INSTRUCTIONS)}")
    place = places.find(nest, step.axis.data)
    if not isinstance(place.loop, Contraction):
        raise Refused(f"{place.axis.name} is not an axis of a contraction")
    return place


def rewrite(nest: Nest, step: schedule.UseOp, place: Place) -> Nest:
    node = place.loop
    assert isinstance(node, Contraction)
    lanes = {axis.kind.dim: axis.name for axis in place.outer_axes if axis.kind.lanes > 1}
    left, right = (tree.names_in(body.nodes) for body in node.bodies)
    order = -1 if lanes.get(0) in left or lanes.get(1) in right else 1
    return tree.replaced(
        nest, node, replace(node, dot=step.depth.data, bodies=node.bodies[::order], exprs=node.exprs[::order])
    )
