"""Compute a tile of a contraction with one instruction for every so many terms.

    for (row < 6 lanes 6 dim 1, column < 64 lanes 64)      use dot for k      for (...)
      contract (k < 256) { ... } by { ... }                     =>              contract (k < 256) dot 1 ...

`dot` is any tile product, which a backend spells as it can. The others are in `dialects/core/instructions.py`. They
take the operands as they are before a cast widens them. The operands change sides if the rows of the tile are the
contraction's columns. A dot adds its terms in one sum, where other long sums are taken in blocks.
"""

from __future__ import annotations

from dataclasses import replace

from toroid.dialects import schedule
from toroid.dialects.core.instructions import Instruction
from toroid.dialects.core.types import dtype_of
from toroid.passes.steps import operands, places, tree
from toroid.passes.steps.tree import Contraction, Nest, Refused


def check(nest: Nest, step: schedule.UseOp) -> tuple[Contraction, int, Instruction | None]:
    """The number is -1 if the operands change sides. `invariants.py` has what a dot needs of its tile."""
    name, known = step.instruction.data, {each.name: each for each in nest.instructions}
    if name != "dot" and name not in known:
        raise Refused(f"this machine has no instruction {name}; choose from {', '.join(['dot', *known])}")
    place = places.find(nest, step.axis.data)
    if not isinstance(node := place.loop, Contraction):
        raise Refused(f"{place.axis.name} is not an axis of a contraction")
    lanes = {axis.kind.dim: axis.name for axis in place.outer_axes if axis.kind.lanes > 1}
    left, right = (tree.names_in(body.nodes) for body in node.bodies)
    order = -1 if lanes.get(0) in left or lanes.get(1) in right else 1
    if (instruction := known.get(name)) is not None:
        lhs, rhs = map(operands.narrowest_dtype, node.bodies[::order])
        if not instruction.takes(lhs, rhs, total := dtype_of(node.results[0])):
            wanted = f"{instruction.lhs} by {instruction.rhs} into {instruction.sum}"
            raise Refused(f"{name} multiplies {wanted}, and not {lhs} by {rhs} into {total}")
        if step.depth.data not in (1, instruction.depth):
            raise Refused(f"the depth of {name} is {instruction.depth}")
    return node, order, instruction


def rewrite(nest: Nest, step: schedule.UseOp, found: tuple[Contraction, int, Instruction | None]) -> Nest:
    node, order, instruction = found
    new = replace(node, dot=step.depth.data, instruction="", bodies=node.bodies[::order], exprs=node.exprs[::order])
    if instruction is not None:
        bodies = tuple(map(operands.in_dtype, new.bodies, (instruction.lhs, instruction.rhs)))
        new = replace(new, dot=instruction.depth, instruction=instruction.name, bodies=bodies)
    return tree.replaced(nest, node, new)
