"""Compute the part of a producer's result that one point of an axis reads, there, into a local.

    %x = loop.nest (i < 994) f(%in[i])     compute_at "x" at strip as x     for (strip < 31)
    %y = for (strip < 31, row < 32)                                           %x = local [34]
      ... %x[32*strip + row]                           =>                     for (x_i < 34)
      ... %x[32*strip + row + 2]                                                %x[x_i] = f(%in[32*strip + x_i])
                                                                              for (row < 32) ... %x[row], %x[row + 2]

The part is a box round all that the loads can reach, cut to the tensor. What two points both read is computed twice.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from xdsl.ir import OpResult, SSAValue

from toroid.dialects import loop, schedule
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import ZERO, Expr, Ranges, maximum, minimum, simplify
from toroid.dialects.index.extents import is_boundable, largest, longest, smallest
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.read import tree_of
from toroid.passes.steps.tree import Axis, Load, Nest, Node, Refused, Store


@dataclass(frozen=True)
class Span:
    """Of one dimension of the tensor."""

    start: Expr
    extent: Expr
    most: Expr


@dataclass(frozen=True)
class Source:
    """A producer as a tree, which stores only the one result."""

    tensor: OpResult
    nest: Nest
    store: Store
    dims: Mapping[str, int]
    """The dimension that each of its own axes walks from end to end, for those that do."""


@dataclass(frozen=True)
class Placement:
    nest: Nest
    place: Place
    source: Source
    region: Sequence[Span]


def source_of(consumer: Nest, producer: loop.NestOp) -> Source:
    read = [result for result in producer.results if result in tree.values_read([consumer.root])]
    own = tree_of(producer, consumer.sizes, consumer.on_gpu)
    nodes = list(tree.inside([own.root]))
    if len(read) != 1 or any(read[0] in node.operands for node in tree.inside([consumer.root])):
        raise Refused("this nest must load from one result of the producer, and use it in no other way")
    if producer.updates() or any(isinstance(node, Load) and node.tensor in own.outputs for node in nodes):
        raise Refused("the producer updates a tensor, or loads its own results")
    if tree.can_fail([own.root]):
        raise Refused(
            "the producer checks indices or divisors, and a check of an element that is not read would be lost"
        )
    output = own.outputs[read[0].index]
    store = next((node for node in nodes if isinstance(node, Store) and node.tensor is output), None)
    if store is None:
        raise Refused("the producer's result is empty")
    others = set(own.outputs) - {output}
    own = tree.with_root(
        own, tree.mapped([own.root], lambda x: [] if isinstance(x, Store) and x.tensor in others else None)
    )
    walked = {
        (index.name, size): dim
        for dim, (index, size) in enumerate(zip(store.exprs, layout_of(output).shape, strict=True))
    }
    dims = {axis.name: walked[axis.name, axis.extent] for axis in own.root.axes if (axis.name, axis.extent) in walked}
    return Source(read[0], own, store, dims)


def check(nest: Nest, step: schedule.ComputeAtOp, producer: loop.NestOp) -> Placement:
    found = placement(nest, step.at.data, producer)
    places.check_fresh(nest, [*places.prefixed(step.local.data, tree.bound_in([found.source.nest.root])).values()])
    return found


def placement(nest: Nest, at: str, producer: loop.NestOp) -> Placement:
    source = source_of(nest, producer)
    nest, place = places.cut_after(nest, at)
    if len(_loads(source.tensor, [nest.root])) != len(_loads(source.tensor, [place.loop])):
        raise Refused(f"the producer's result is read outside {place.axis.name} too")
    shape = layout_of(source.tensor).shape
    region = [
        _span(source.tensor, dim, place, nest) if dim in source.dims.values() else Span(ZERO, size, size)
        for dim, size in enumerate(shape)
    ]
    return Placement(nest, place, source, region)


def _loads(tensor: SSAValue, nodes: Sequence[Node]) -> list[tuple[Node, tuple[Node, ...]]]:
    return [(node, around) for node, around in tree.walk(nodes) if isinstance(node, Load) and node.tensor is tensor]


def _span(tensor: SSAValue, dim: int, place: Place, nest: Nest) -> Span:
    size, outer = layout_of(tensor).shape[dim], {axis.name: axis.most for axis in (*place.outer_axes, place.axis)}
    whole, lows, highs = Span(ZERO, size, size), [], []
    for load, around in _loads(tensor, place.loop.body.nodes):
        inner = {axis.name: axis.most for axis in tree.axes_of(around)}
        index = simplify(load.exprs[dim], Ranges().inside([*outer.items(), *inner.items()]))
        if not index.names <= {*outer, *inner, *nest.sizes} or not is_boundable(index, {*outer, *inner}):
            return whole
        lows.append(smallest(index, inner))
        highs.append(largest(index, inner))
    low, ranges = reduce(minimum, lows), Ranges().inside(outer.items())
    most = longest(reduce(maximum, highs) - low + 1, outer)
    is_across_lanes = any(axis.kind.lanes > 1 and axis.name in low.names for axis in (*place.outer_axes, place.axis))
    if low.names.isdisjoint(outer) or is_across_lanes or ranges.proves(most - size) or not ranges.proves(most):
        return whole
    start = low if ranges.proves(low) else maximum(low, 0)
    return Span(start, most if ranges.proves(size - start - most) else minimum(size - start, most), most)


def rewrite(_: Nest, step: schedule.ComputeAtOp, found: Placement) -> Nest:
    source, region, root = found.source, found.region, found.source.nest.root
    order = list(layout_of(source.tensor).dense_order or range(len(region)))
    if root.axes and len(source.dims) == len(root.axes):  # then it can be laid out as it is computed
        order = [*(dim for dim in order if dim not in source.dims.values()), *source.dims.values()]
    order = [dim for dim in order if region[dim].most != 1]
    local = tree.new_local(dtype_of(source.tensor), (region[dim].most for dim in order))

    def within(index: Sequence[Expr]) -> list[Expr]:
        return [index[dim] - region[dim].start for dim in order]

    names = places.prefixed(step.local.data, tree.bound_in([root]))
    spans = {names[name]: region[dim] for name, dim in source.dims.items()}
    (copy,) = places.renamed([root], names)
    copy = copy.substituted({name: span.start + name for name, span in spans.items()})
    assert isinstance(copy, tree.Loop)
    axes = (Axis(a.name, spans[a.name].extent, spans[a.name].most) if a.name in spans else a for a in copy.axes)
    axes = (replace(axis, never_empty=Ranges().proves(axis.extent - 1)) for axis in axes)

    def redirect(node: Node) -> list[Node] | None:
        if isinstance(node, tree.Access) and node.tensor in (source.tensor, source.store.tensor):
            return [replace(node, tensor=local.results[0], exprs=tuple(within(node.exprs)))]
        return None

    host = found.place.loop
    nodes = tree.mapped([replace(copy, axes=tuple(axes)), *host.body.nodes], redirect)
    return tree.replaced(found.nest, host, host.with_nodes([local, *nodes]))
