"""Copy an operand to a local, in the layout that its reader wants.

                                 stage in0 at p layout [k, j] as w      for (p < 4)
    for (p < 4, i < 9, j < 8)                                             %w = local [5, 8]
      for (k < 5) ...                           =>                        for (w_k < 5, w_j < 8)
        %x[8*p + j, k]                                                      %w[w_k, w_j] = %x[8*p + w_j, w_k]
                                                                          for (i < 9, j < 8) ... %w[k, j]

An operand of a contraction is copied with all its arithmetic, so the local holds it widened or dequantised.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from toroid.dialects import schedule
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import dtype_of
from toroid.dialects.index import Expr, Ranges, simplify
from toroid.dialects.loop.kinds import OPEN
from toroid.passes.steps import operands, places, tree
from toroid.passes.steps.tree import Axis, Body, Contraction, Loop, Nest, Node, Refused

_SIDES = ("lhs", "rhs")


@dataclass(frozen=True)
class _Operand:
    nest: Nest
    host: Loop
    """The loop that the copy will stand in."""
    reader: Node
    """The load or the contraction."""
    body: Body
    copied: Body
    """The same, in the type of the local."""
    path: tuple[Node, ...]
    """From the host's body down to the reader."""
    layout: list[Axis]
    conditions: list[Expr]
    """Those under which the operand is read."""


def check(nest: Nest, step: schedule.StageOp) -> _Operand:
    nest, place = places.cut_after(nest, step.at.data)
    reader, body, around = _found(nest, place.loop, step)
    path = (*around, reader)
    between = {axis.name: axis for axis in tree.axes_of(path)}
    if step.layout.data and not isinstance(reader, Contraction):  # it need not list an axis that is divided away
        ranges = Ranges().inside((axis.name, axis.most) for axis in (*place.outer_axes, place.axis, *between.values()))
        body = Body((reader.changed(lambda index: simplify(index, ranges)),), body.yields)
    conditions = places.conditions_between(around, reader) if around else []
    used = tree.names_in(body.nodes).union(*(condition.names for condition in conditions))
    for axis in reversed(between.values()):
        used |= (
            axis.extent.names if axis.name in used or axis.name in step.layout.data or not axis.never_empty else set()
        )
    needed = [name for name in between if name in used]
    names = list(step.layout.data) or needed
    if len(set(names)) < len(names) or not set(needed) <= set(names) <= set(between):
        raise Refused(f"the layout must have [{', '.join(needed)}], and no axis but those inside {step.at.data}")
    if step.spare.data and len(step.spare.data) != len(names):
        raise Refused(f"expected {len(names)} spare lengths, one for each of [{', '.join(names)}]")
    own = {value for node in tree.inside(body.nodes) for value in node.results}
    made = {value for node in tree.inside(path[:1]) for value in node.results} | tree.tensors_stored(path[:1])
    indirect = (used & tree.bound_in(path[:1])) - tree.bound_in(body.nodes) - set(between)
    if indirect or ({*tree.values_read(body.nodes), *body.yields} - own) & made:
        raise Refused(f"the operand depends on what is computed inside {step.at.data}")
    places.check_fresh(nest, [*places.prefixed(step.local.data, names).values()])
    conditions += (axis.extent - 1 for axis in between.values() if axis.name not in names and not axis.never_empty)
    copied = _retyped(reader, body, step.dtype.data) if step.dtype.data else body
    return _Operand(nest, place.loop, reader, body, copied, path, [between[name] for name in names], conditions)


def _retyped(reader: Node, body: Body, name: str) -> Body:
    own, total = operands.narrowest_dtype(body), dtype_of(reader.results[0])
    if not isinstance(reader, Contraction):
        if name not in (fitting := [dtype for dtype in DType if dtype.holds(own)]):
            raise Refused(f"the type must hold every {own}: one of {', '.join(fitting)}")
        return operands.in_dtype(body, DType(name))
    if name not in (fitting := [dtype for dtype in DType if dtype.holds(own) and total.holds(dtype)]):
        raise Refused(f"the type must lie between {own} and {total}: one of {', '.join(fitting)}")
    return operands.in_dtype(body, DType(name))


def _found(nest: Nest, host: Loop, step: schedule.StageOp) -> tuple[Node, Body, tuple[Node, ...]]:
    name, nodes = step.operand.data, tree.walk(host.body.nodes)
    if step.summed.data:
        places.find(nest, step.summed.data)
        nodes = (each for each in nodes if step.summed.data in (a.name for a in tree.axes_of([*each[1], each[0]])))
    found: list[tuple[Node, Body, tuple[Node, ...]]]
    if name in _SIDES:
        found = [
            (node, node.bodies[_SIDES.index(name)], around) for node, around in nodes if isinstance(node, Contraction)
        ]
        what = "contraction"
    else:
        tensor, what = places.tensor_named(nest, name), f"load of {name}"
        loads = ((node, around) for node, around in nodes if isinstance(node, tree.Load) and node.tensor is tensor)
        found = [(node, Body((node,), node.results), around) for node, around in loads]
    if len(found) != 1:
        hint = "; 'of AXIS' picks the one inside an axis" if found else ""
        raise Refused(f"expected one {what} inside {step.at.data}, found {len(found)}{hint}")
    return found[0]


def rewrite(_: Nest, step: schedule.StageOp, operand: _Operand) -> Nest:
    axes, (value,), reader = operand.layout, operand.copied.yields, operand.reader
    spare = step.spare.data or (0,) * len(axes)
    local = tree.new_local(dtype_of(value), (axis.most + extra for axis, extra in zip(axes, spare, strict=True)))
    index, names = [axis.position for axis in axes], {axis.name for axis in axes}

    element = [*operand.copied.nodes, tree.store(value, local.results[0], index)]
    inner = [condition for condition in operand.conditions if not condition.names.isdisjoint(names)]
    copy = tree.plain_loop(_nestable(axes), tree.guarded(inner, element))
    copies = tree.guarded((each for each in operand.conditions if each not in inner), [copy])
    copies = places.renamed(copies, places.prefixed(step.local.data, names))

    load = replace(tree.load(local.results[0], index, value), location=reader.location)

    def reading(node: Node) -> list[Node] | None:
        if node is reader and isinstance(reader, Contraction):
            bodies = tuple(Body((load,), (value,)) if x is operand.body else x for x in reader.bodies)
            return [replace(reader, bodies=bodies)]
        if node is reader:
            return [load] if value is reader.results[0] else [load, _cast(reader.results[0], value)]
        is_widening = (
            tree.function_of(node) == "cast" and node.operands == reader.results and value not in node.operands
        )
        return [_cast(node.results[0], value)] if is_widening and not isinstance(reader, Contraction) else None

    holder = tree.mapped(operand.path[:1], reading)
    nodes = tree.mapped(operand.host.body.nodes, lambda x: [local, *copies, *holder] if x is operand.path[0] else [x])
    return tree.replaced(operand.nest, operand.host, operand.host.with_nodes(nodes))


def _cast(result: SSAValue, value: SSAValue) -> Node:
    return tree.Formula(results=(result,), operands=(value,), compute=lambda terms: [terms[0].cast(dtype_of(result))])


def _nestable(layout: list[Axis]) -> list[Axis]:
    """Open axes in the order of the layout, but each inside those that its extent depends on."""
    waiting, axes = [replace(axis, kind=OPEN, prefetches=()) for axis in layout], list[Axis]()
    while waiting:
        axes.append(next(a for a in waiting if all(other.name not in a.extent.names for other in waiting)))
        waiting.remove(axes[-1])
    return axes
