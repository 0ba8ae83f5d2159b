"""Find an axis in a tree, and make room beside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from toroid.dialects.core.syntax import is_name
from toroid.dialects.index import Expr
from toroid.dialects.index.extents import largest
from toroid.dialects.kernel import LANES
from toroid.dialects.loop.kinds import OPEN
from toroid.passes.builder import names_from
from toroid.passes.loop.builder import AXIS_LETTERS
from toroid.passes.steps import tree
from toroid.passes.steps.tree import Axis, Bind, Branch, Loop, Nest, Node, Refused, Search


@dataclass(frozen=True)
class Place:
    loop: Loop
    at: int
    around: tuple[Node, ...]
    """The nodes that surround the loop, outermost first."""

    @property
    def axis(self) -> Axis:
        return self.loop.axes[self.at]

    @property
    def outer_axes(self) -> list[Axis]:
        return [*tree.axes_of(self.around), *self.loop.axes[: self.at]]


def find(nest: Nest, name: str) -> Place:
    for node, around in tree.walk([nest.root]):
        if isinstance(node, Loop) and name in node.names:
            return Place(node, node.names.index(name), around)
    names = ", ".join(axis.name for axis in tree.axes_of(tree.inside([nest.root])))
    raise Refused(f"there is no axis {name}; " + (f"the axes are {names}" if names else "the nest has none"))


def tensor_named(nest: Nest, name: str) -> SSAValue:
    if name not in nest.tensors:
        raise Refused(f"there is no tensor {name}; the tensors are {', '.join(nest.tensors)}")
    return nest.tensors[name]


def taken_names(nest: Nest) -> set[str]:
    return {*nest.sizes, *LANES, *tree.bound_in([nest.root])}


def check_fresh(nest: Nest, names: Sequence[str], freed: Iterable[str] = ()) -> None:
    taken = taken_names(nest).difference(freed)
    for name in names:
        if not is_name(name):
            raise Refused(f"{name!r} can't be the name of an axis")
        if name in taken or names.count(name) > 1:
            raise Refused(f"the name {name} is taken")


def check_undecided(axis: Axis) -> None:
    """A serial axis passes: it only has to keep its order."""
    if replace(axis.kind, order="open") != OPEN or axis.kind.order not in ("open", "serial"):
        raise Refused(f"{axis.name} is {axis.kind} already")


def check_unordered(loop: Loop) -> None:
    if loop.is_ordered:
        raise Refused(f"the loop over {loop.names[0]} is a scan, argmax or argmin, which needs its one axis whole")


def in_one_loop(nest: Nest, names: Sequence[str]) -> tuple[Nest, Loop]:
    """Join directly nested plain loops until one has all these axes."""
    if not names or len(set(names)) < len(names):
        raise Refused("expected one or more different axes")
    outermost = min((find(nest, name) for name in names), key=lambda place: len(place.around)).loop
    joined = outermost
    while missing := [name for name in names if name not in joined.names]:
        match joined.body.nodes:
            case [Loop() as inner] if joined.is_plain and inner.is_plain:
                joined = replace(joined, axes=joined.axes + inner.axes, bodies=inner.bodies)
            case _:
                present = next(name for name in names if name in joined.names)
                hint = "" if find(nest, missing[0]).loop.is_plain else "; accumulate moves an axis out of a reduction"
                raise Refused(f"{present} and {missing[0]} are not axes of one loop{hint}")
    return (nest if joined is outermost else tree.replaced(nest, outermost, joined)), joined


def cut_after(nest: Nest, name: str) -> tuple[Nest, Place]:
    """Make an axis the last of its loop, so that something can be done once for each of its points."""
    place = find(nest, name)
    loop, kept = place.loop, place.at + 1
    if not loop.is_plain and (kept < len(loop.axes) or len(loop.bodies) > 1):
        raise Refused(f"{name} is an axis of a reduction; accumulate moves it out")
    if kept == len(loop.axes):
        return nest, place
    outer = replace(loop, axes=loop.axes[:kept]).with_nodes([replace(loop, axes=loop.axes[kept:])])
    return tree.replaced(nest, loop, outer), replace(place, loop=outer)


def conditions_between(path: Sequence[Node], target: Node) -> list[Expr]:
    """What holds at a node because of the branches among those that surround it."""
    conditions: list[Expr] = []
    for node, child in zip(path, [*path[1:], target], strict=True):
        if isinstance(node, Branch) and child in node.bodies[0].nodes:
            conditions += node.exprs
        elif isinstance(node, Branch) and len(node.exprs) == 1:
            conditions.append(-node.exprs[0] - 1)
        elif isinstance(node, Branch | Search):
            raise Refused("it lies in a search, or in the second branch of a choice with several conditions")
    return conditions


def largest_over(expr: Expr, axes: Sequence[Axis]) -> Expr:
    return largest(expr, {axis.name: axis.most for axis in axes})


def renamed(nodes: Iterable[Node], names: Mapping[str, str]) -> tuple[Node, ...]:
    """With other names for some of the axes and indices that are bound or used under these nodes."""

    def rename(node: Node) -> list[Node] | None:
        if isinstance(node, Loop):
            node = replace(node, axes=tuple(replace(a, name=names.get(a.name, a.name)) for a in node.axes))
        elif isinstance(node, Bind | Search):
            node = replace(node, name=names.get(node.name, node.name))
        bodies = tuple(replace(body, nodes=tree.mapped(body.nodes, rename)) for body in node.bodies)
        return [replace(node, bodies=bodies) if bodies else node]

    positions = {old: Expr.of(new) for old, new in names.items()}
    return tuple(node.substituted(positions) for node in tree.mapped(nodes, rename))


def plainly_named(nest: Nest) -> Nest:
    """With the names that a new nest would get, so that equal nests are equal whatever steps made them."""
    bound = []
    for node in tree.inside([nest.root]):
        bound += node.names if isinstance(node, Loop) else [node.name] if isinstance(node, Bind | Search) else []
    plain = (name for name in names_from(AXIS_LETTERS) if name not in nest.sizes)
    return tree.with_root(nest, renamed([nest.root], dict(zip(dict.fromkeys(bound), plain, strict=False))))


def prefixed(prefix: str, names: Iterable[str]) -> dict[str, str]:
    return {name: f"{prefix}_{name}" for name in sorted(names)}
