"""The loops that walk the same columns as a reduction, such as the keys of attention.

    for (j < n) %scores[j] = ...
    %top = max over (k < n) %scores[k]
    sum over (l < n) exp(%scores[l] - %top) ...

Each hands the next one column at a time, through a local. So `j`, `k` and `l` can be cut or narrowed together.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from toroid.dialects import loop
from toroid.dialects.index import Expr
from toroid.dialects.loop.kinds import OPEN
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.tree import Access, Axis, Local, Loop, Nest, Node, Refused, Store


@dataclass(frozen=True)
class Columns:
    places: Mapping[str, Place]
    """Of each axis that walks them. The first is the one that the step names."""
    dims: Mapping[SSAValue, int]
    """The locals that hold them, and in which dimension."""
    host: Loop
    """The innermost loop round all of those."""
    outer: list[Axis]
    """The axes of the host, and those round it."""

    @property
    def axis(self) -> Axis:
        return next(iter(self.places.values())).axis

    def name_in(self, node: Node) -> str | None:
        """The axis of a loop that walks the columns."""
        return next((name for name in node.names if name in self.places), None) if isinstance(node, Loop) else None


def columns_of(nest: Nest, name: str) -> Columns:
    first = places.find(nest, name)
    if not first.loop.results:
        raise Refused(f"{name} is not an axis of a reduction")
    walked = list(tree.walk([nest.root]))
    locals_ = {node.results[0]: around for node, around in walked if isinstance(node, Local)}
    accesses = [(node, around) for node, around in walked if isinstance(node, Access) and node.tensor in locals_]
    found, dims, size = {name: first}, dict[SSAValue, int](), -1
    while size < (size := len(found) + len(dims)):
        for access, around in accesses:
            for dim, position in enumerate(access.exprs):
                if position.name in found and dims.setdefault(access.tensor, dim) != dim:
                    raise Refused("a local has the columns in two dimensions")
            if access.tensor in dims:
                axis = access.exprs[dims[access.tensor]].name
                if axis is None or axis not in (each.name for each in tree.axes_of(around)):
                    raise Refused("a local that holds the columns is indexed by something other than a loop over them")
                found.setdefault(axis, places.find(nest, axis))
        for place in list(found.values()):
            found.update({other: places.find(nest, other) for other in _earlier_maxima(place) if other not in found})
    paths = [*(place.around for place in found.values()), *(locals_[tensor] for tensor in dims)]
    shared = [level[0] for level in zip(*paths, strict=False) if all(node is level[0] for node in level)]
    host = next((node for node in reversed(shared) if isinstance(node, Loop)), None)
    if host is None or not host.is_plain:
        raise Refused(f"the loops that feed {name} must stand in one plain loop")
    columns = Columns(found, dims, host, tree.axes_of(shared))
    for place in found.values():
        _check_loop(place, columns)
    return columns


def _earlier_maxima(place: Place) -> list[str]:
    """The axes of the maxima of its own length that a loop reads. Those belong to it even without a local."""
    siblings = [node for body in place.around[-1].bodies for node in body.nodes] if place.around else []
    needed, names = tree.values_read([place.loop]), list[str]()
    for node in reversed(siblings):
        if node is place.loop or needed.isdisjoint(node.results):
            continue
        if not isinstance(node, Loop):
            needed |= tree.values_read([node])
        elif node.kinds == ("max",) and [axis.extent for axis in node.axes] == [place.axis.extent]:
            names.append(node.names[0])
    return names


def _check_loop(place: Place, columns: Columns) -> None:
    axis, node = place.axis, place.loop
    between = place.around[place.around.index(columns.host) + 1 :]
    if axis.kind != OPEN or axis.prefetches:
        raise Refused(f"{axis.name} is {axis.kind} already")
    places.check_unordered(node)
    inner = {each.name for each in tree.axes_of([*between, node])}
    if axis.extent != columns.axis.extent or not inner.isdisjoint(axis.extent.names):
        raise Refused(f"{axis.name} and {columns.axis.name} must have one extent, the same for every row")
    if any(columns.name_in(outer) for outer in between) or sum(name in columns.places for name in node.names) > 1:
        raise Refused(f"{axis.name} lies inside another loop over the columns")
    if any(outer.results or (isinstance(outer, Loop) and outer.is_ordered) for outer in between):
        raise Refused(f"{axis.name} lies inside a reduction, or a choice between values")
    if any(axis.name in other.extent.names for other in tree.axes_of(tree.inside([node]))):
        raise Refused(f"the extent of another axis depends on {axis.name}")
    own = {each.results[0] for each in tree.inside([node]) if isinstance(each, Local)}
    for each in tree.inside([node]):
        if isinstance(each, Store) and each.tensor not in own and each.tensor not in columns.dims:
            raise Refused(f"the loop over {axis.name} stores a result, so all its points are needed")
        is_column = isinstance(each, Access) and each.tensor in columns.dims
        if is_column and sum(axis.name in position.names for position in each.exprs) != 1:
            raise Refused(f"a local is indexed by {axis.name} in two dimensions")
    if any(tree.is_op(each, loop.SortOp) for each in tree.inside([columns.host])):
        raise Refused("a sort needs all the columns at once")


def narrowed(node: Loop, columns: Columns, start: Expr, axis: Axis) -> Loop:
    """A loop over some of the columns, from `start` on. The locals hold them from their own start."""
    change = tree.substitution({axis.name: start + axis.position})

    def shift(each: Node) -> list[Node]:
        kept = columns.dims.get(each.tensor) if isinstance(each, Access) else None
        if not each.bodies:
            new = each.changed(change)
            return [
                new if kept is None else replace(new, exprs=(*new.exprs[:kept], axis.position, *new.exprs[kept + 1 :]))
            ]
        bodies = tuple(replace(body, nodes=tree.mapped(body.nodes, shift)) for body in each.bodies)
        return [replace(each, exprs=tuple(map(change, each.exprs)), bodies=bodies)]

    (shifted,) = shift(node)
    assert isinstance(shifted, Loop)
    return shifted.with_axis(node.names.index(axis.name), axis)
