"""Take a factor that is the same for a whole group of terms out of the group's sum.

    contract (g < 32, t < 32)           distribute g      for (g < 32) reduce [add]
      { %x[32*g + t] } by                    =>             %s[g] * contract (t < 32)
      { %q[g, t] * %s[g] }                                    { %x[32*g + t] } by { %q[g, t] }

The product `q * s` is never rounded. And an infinite `s` gives an infinity, where a zero `q` would have made it a NaN.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from toroid.dialects import elem, schedule
from toroid.dialects.core.types import dtype_of
from toroid.dialects.index import Ranges, simplify
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.tree import Body, Contraction, Nest, Node, Refused


@dataclass(frozen=True)
class _Factor:
    place: Place
    common: Body
    operands: tuple[Body, ...]
    """Those of the contraction, without it."""


def check(nest: Nest, step: schedule.DistributeOp) -> _Factor:
    place = places.find(nest, step.axis.data)
    node, inner = place.loop, place.loop.axes[place.at + 1 :]
    if not isinstance(node, Contraction) or node.dot or not inner:
        raise Refused(f"{place.axis.name} must be an outer axis of a contraction that is no dot yet; split one first")
    if empty := [axis.name for axis in inner if not axis.never_empty]:
        raise Refused(f"{empty[0]} may be empty")
    ranges = Ranges().inside((axis.name, axis.most) for axis in (*tree.axes_of(place.around), *node.axes))
    for body in node.bodies:
        for factor, other in _factorings(body, node):
            common = _computing(body, factor, keeps_checks=False)
            common = Body(tuple(each.changed(lambda x: simplify(x, ranges)) for each in common.nodes), common.yields)
            if tree.names_in(common.nodes).isdisjoint(axis.name for axis in inner):
                rest = _computing(body, other, keeps_checks=True)
                return _Factor(place, common, tuple(rest if each is body else each for each in node.bodies))
    raise Refused(f"neither operand ends by multiplying with what is the same all along {inner[0].name}")


def _factorings(operand: Body, node: Contraction) -> list[tuple[SSAValue, SSAValue]]:
    """A product of narrow floats is rounded to their type, so it can't be taken apart."""
    last = next((each for each in reversed(operand.nodes) if each.results == operand.yields), None)
    if not isinstance(last, tree.Leaf) or not isinstance(last.op, elem.ApplyOp) or last.op.FUNCTION.name != "mul":
        return []
    left, right = last.operands
    return [(right, left), (left, right)] if dtype_of(left) is dtype_of(node.results[0]) else []


def _computing(operand: Body, value: SSAValue, *, keeps_checks: bool) -> Body:
    values, names, nodes = {value}, set[str](), list[Node]()
    for node in reversed(operand.nodes):
        binds = isinstance(node, tree.Bind) and node.name in names
        if binds or not values.isdisjoint(node.results) or (keeps_checks and tree.can_fail([node])):
            nodes.insert(0, node)
            values |= tree.values_read([node])
            names |= tree.names_in([node])
    return Body(tuple(nodes), (value,))


def rewrite(nest: Nest, _: schedule.DistributeOp, factor: _Factor) -> Nest:
    node, cut = factor.place.loop, factor.place.at + 1
    part, scaled = (tree.new_scalar(dtype_of(node.results[0])) for _ in range(2))
    group = replace(node, results=(part,), axes=node.axes[cut:], bodies=factor.operands)
    scale = tree.Formula(
        results=(scaled,), operands=(part, *factor.common.yields), compute=lambda terms: [terms[0] * terms[1]]
    )
    body = Body((group, *factor.common.nodes, scale), (scaled,))
    total = tree.Loop(
        results=node.results, axes=node.axes[:cut], bodies=(body,), kinds=("add",), location=node.location
    )
    return tree.replaced(nest, node, total)
