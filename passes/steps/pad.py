"""Run a short last piece to its full length, so that a tile in registers needs no masks.

    for (row < min(m - 6*band, 6))               pad row      for (row < 6)
      %sums[row] = f(%x[6*band + row])             =>           %sums[row] = f(%x[6*band + min(row, m - 6*band - 1)])

The extra points store only to locals that steps have made, which grow to hold them, and nothing uses what they store.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce

from xdsl.ir import SSAValue

from toroid.dialects import schedule
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import Expr, Ranges, maximum, minimum, simplify
from toroid.dialects.index.extents import is_boundable, smallest, upper_bounds
from toroid.dialects.loop.kinds import LoopKind
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.tree import Access, Axis, Body, Local, Nest, Node, Refused

_CLEARING_LANES = 16


@dataclass(frozen=True)
class _Padding:
    place: Place
    length: int
    grown: Mapping[SSAValue, tuple[int, Expr]]
    """For each local with room for the extra points: the dimension, and the size that it needs."""


def check(nest: Nest, step: schedule.PadOp) -> _Padding:
    place = places.find(nest, step.axis.data)
    axis, loop, length = place.axis, place.loop, step.to.data or place.axis.factor
    if not loop.is_plain or axis.kind.is_in_order or axis.kind.order == "grid":
        raise Refused(f"{axis.name} must be an open axis of a plain loop")
    if not length or axis.most.constant is None or axis.most.constant > length:
        raise Refused(f"{axis.name} may be as long as {axis.most}; split it, or pad it to that at least")
    if any(axis.name in other.extent.names for other in tree.axes_of(tree.inside([loop]))):
        raise Refused(f"the extent of another axis depends on {axis.name}")
    if axis.extent == length:
        return _Padding(place, length, {})
    if step.filling.data == "zero" and tree.can_fail([loop]):
        raise Refused("a zero might fail a check inside the loop; pad with repeat")
    if not axis.never_empty:
        raise Refused(f"{axis.name} may be empty; pad the inner axis of a split")
    grown = _room(nest, place, length)
    own = {node.results[0] for node in tree.inside([loop]) if isinstance(node, Local)}
    if not tree.tensors_stored([loop]) <= own | set(grown):
        raise Refused(f"the extra points of {axis.name} would have nowhere to store; accumulate or stage first")
    return _Padding(place, length, grown)


def _room(nest: Nest, place: Place, length: int) -> dict[SSAValue, tuple[int, Expr]]:
    """The locals in which the extra points of each piece have elements of their own."""
    name, axes = place.axis.name, [*place.outer_axes, *tree.axes_of(tree.inside([place.loop]))]
    axes = [replace(axis, most=Expr.of(length)) if axis.name == name else axis for axis in axes]
    made = {node.results[0] for node in tree.inside([nest.root]) if isinstance(node, Local) and node.is_made}
    names, room = {axis.name for axis in axes}, {}
    accesses = [node for node in tree.inside([place.loop]) if isinstance(node, Access) and node.tensor in made]
    for tensor in dict.fromkeys(access.tensor for access in accesses):
        index, *others = {access.exprs for access in accesses if access.tensor is tensor}
        dims = [dim for dim, position in enumerate(index) if name in position.names]
        if others or len(dims) != 1:
            continue
        start = index[dims[0]] - name
        is_aligned = start % length == 0 and name not in start.names and not start.has_calls
        if is_aligned and start.names <= names and is_boundable(start, names):
            room[tensor] = dims[0], places.largest_over(start, axes) + length
    return room


def rewrite(nest: Nest, step: schedule.PadOp, padding: _Padding) -> Nest:
    place, grown, axis = padding.place, padding.grown, padding.place.axis
    if axis.extent == padding.length:
        return nest
    ends = [bound for bound in upper_bounds(axis.extent) if bound != padding.length]
    last = {axis.name: reduce(minimum, (end - 1 for end in ends), axis.position)}

    def fill(node: Node) -> list[Node] | None:
        if isinstance(node, Access) and node.tensor in grown:
            return [node]
        if step.filling.data == "repeat":
            own = replace(node, exprs=tuple(map(tree.substitution(last), node.exprs)))
            return [replace(own, bodies=tuple(replace(x, nodes=tree.mapped(x.nodes, fill)) for x in node.bodies))]
        if isinstance(node, tree.Load) and not _stays_inside(node, padding, nest):
            return list(tree.otherwise((end - 1 - axis.name for end in ends), Body((node,), node.results), [0]).nodes)
        return None

    length = Expr.of(padding.length)
    loop = place.loop.with_nodes(tree.mapped(place.loop.body.nodes, fill))
    nest = tree.replaced(nest, place.loop, loop.with_axis(place.at, replace(axis, extent=length, most=length)))
    stored = tree.tensors_stored([loop])
    for node, around in list(tree.walk([nest.root])):
        if isinstance(node, Local) and (tensor := node.results[0]) in grown:
            dim, size = grown[tensor]
            shape = (*node.exprs[:dim], maximum(node.exprs[dim], size), *node.exprs[dim + 1 :])
            local = replace(node, exprs=shape, is_padded=node.is_padded or tensor in stored)
            nest = tree.replaced(
                nest, node, local, *(() if local.is_padded else _cleared(local, around, padding, nest))
            )
    return nest


def _stays_inside(load: tree.Load, padding: _Padding, nest: Nest) -> bool:
    """Whether the extra points can load as the others do, as from an input that was packed in whole panels."""
    place, name = padding.place, padding.place.axis.name
    if load.tensor in nest.outputs or load.tensor not in nest.tensors.values():
        return name not in tree.names_in([load])
    moving = (pair for pair in zip(load.exprs, layout_of(load.tensor).shape, strict=True) if name in pair[0].names)
    axes = [*place.outer_axes, *tree.axes_of(tree.inside([place.loop]))]
    ranges = Ranges().inside((axis.name, Expr.of(padding.length) if axis.name == name else axis.most) for axis in axes)
    indices = ((simplify(index, ranges), size) for index, size in moving)
    return all(ranges.proves(index) and ranges.proves(size - 1 - index) for index, size in indices)


def _cleared(local: Local, around: tuple[Node, ...], padding: _Padding, nest: Nest) -> tuple[Node, ...]:
    """Zeros for a staged local with a short piece. What it held would go unused, but subnormals among that are slow."""
    outer, place = tree.axes_of(around), padding.place
    shortest = place.axis.extent
    for axis in reversed(place.outer_axes[len(outer) :]):
        shortest = smallest(shortest, {axis.name: axis.extent})
    taken, serial = places.taken_names(nest), LoopKind("serial")
    names = (name for number in range(len(taken) + len(local.exprs)) if (name := f"cell{number}") not in taken)
    axes = [Axis(name, size, size, serial) for size, name in zip(local.exprs, names, strict=False)]
    if all(axis.kind.lanes == 1 for axis in outer):
        axes[-1] = replace(axes[-1], kind=replace(serial, lanes=_CLEARING_LANES))
    zero = tree.constant(0, dtype_of(local.results[0]))
    clear = tree.plain_loop(axes, [zero, tree.store(zero.results[0], local.results[0], (a.position for a in axes))])
    return tree.guarded([padding.length - 1 - shortest], [clear])
