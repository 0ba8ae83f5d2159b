"""When two nests may become one, and along which axes.

The fused nest runs over axes that the two share. The rest of each nest's axes become an inner loop. That is
legal if every element that the second nest reads from the first is stored in the same shared iteration.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from toroid.dialects import loop
from toroid.dialects.fields import Axis, count
from toroid.dialects.index import ZERO, Expr, Ranges, product, simplify
from toroid.dialects.types import dense_strides, layout_of
from toroid.passes.loop.analysis import accesses, digits, has_inner_loops

Dependence = tuple[loop.StoreOp, loop.LoadOp]


@dataclass(frozen=True)
class Match:
    """The shared axes, and each nest's leading axes in terms of them. Their names start with `$`."""

    axes: tuple[Axis, ...]
    first: Mapping[str, Expr]
    second: Mapping[str, Expr]


@dataclass(frozen=True)
class Refusal:
    reason: str


def dependences(first: loop.NestOp, second: loop.NestOp) -> list[tuple[loop.StoreOp | None, loop.LoadOp]]:
    loads = [op for op in accesses(second) if isinstance(op, loop.LoadOp) and op.source.owner is first]
    return [(first.store_of(first.results.index(load.source)), load) for load in loads]


def match(first: loop.NestOp, second: loop.NestOp) -> Match | Refusal:
    """The most outer axes that the nests can share."""
    if first.updates() or second.updates():
        return Refusal("a scatter may write to any element")
    found = dependences(first, second)
    edges = [(store, load) for store, load in found if store is not None]
    if len(edges) < len(found) or count(first.axes.data) == 0 or count(second.axes.data) == 0:
        return Refusal("one of them is empty")
    if second.contraction() is not None:
        return Refusal("the operands of a contraction are read whole")
    if first.contraction() is not None and (not edges or has_inner_loops(second)):
        return Refusal("only an elementwise consumer can follow a contraction")
    if not edges:
        return _side_by_side(first.axes.data, second.axes.data)
    for kept in range(len(second.axes.data), 0 if second.axes.data or first.axes.data else -1, -1):
        candidate = _through(edges[0], first, second.axes.data[:kept])
        if candidate is None or not all(_same_iteration(edge, candidate) for edge in edges):
            continue
        whole = (len(candidate.first), len(candidate.second)) == (len(first.axes.data), len(second.axes.data))
        if first.contraction() is None or whole:
            return candidate
    return Refusal("the second reads elements that other iterations of the first store")


def _shared(axes: Sequence[Axis]) -> tuple[tuple[Axis, ...], dict[str, Expr]]:
    shared = tuple(Axis(f"${at}", axis.extent) for at, axis in enumerate(axes))
    return shared, {old.name: Expr.of(new.name) for old, new in zip(axes, shared, strict=True)}


def _side_by_side(first: Sequence[Axis], second: Sequence[Axis]) -> Match | Refusal:
    if [axis.extent for axis in first] != [axis.extent for axis in second]:
        return Refusal("their axes differ")
    return Match(*_shared(first), _shared(second)[1])


def _flat(index: Sequence[Expr], shape: Sequence[Expr], dims: Sequence[int], axes: Sequence[Axis]) -> Expr:
    """The row-major position among some of the dimensions."""
    strides = dense_strides(tuple(shape[dim] for dim in dims))
    flat = sum((index[dim] * stride for dim, stride in zip(dims, strides, strict=True)), ZERO)
    return simplify(flat, Ranges().inside(axes))


def _through(edge: Dependence, first: loop.NestOp, readers: Sequence[Axis]) -> Match | None:
    """Pair `readers` with the leading axes of `first` that store what they load."""
    store, load = edge
    stored, loaded, shape = store.index.data, load.index.data, layout_of(load.source).shape
    sizes = layout_of(load.source).names
    writer_names = sizes.union(first.defines_inside())
    reader_names = sizes.union(axis.name for axis in readers)
    dims = [d for d in range(len(shape)) if stored[d].names <= writer_names and loaded[d].names <= reader_names]
    dims = [d for d in dims if not loaded[d].names <= sizes]
    writers = [axis for axis in first.axes.data if any(axis.name in stored[d].names for d in dims)]
    if tuple(writers) != first.axes.data[: len(writers)]:
        return None
    writer_flat, reader_flat = _flat(stored, shape, dims, writers), _flat(loaded, shape, dims, readers)
    writer_places, reader_places = digits(writer_flat, writers), digits(reader_flat, readers)
    total = product(shape[dim] for dim in dims)
    if writer_places is None or reader_places is None or not count(writers) == count(readers) == total:
        return None

    def derive(flat: Expr, places: Mapping[str, Expr], axes: Sequence[Axis], shared: Sequence[Axis]) -> dict[str, Expr]:
        ranges = Ranges().inside(shared)
        return {name: simplify(flat // places[name] % extent, ranges) for name, extent in axes}

    # Share the finer axes, which need no division, unless a contraction must keep its own.
    if len(writers) >= len(readers) or first.contraction() is not None:
        shared, names = _shared(writers)
        return Match(shared, names, derive(writer_flat.substitute(names), reader_places, readers, shared))
    shared, names = _shared(readers)
    return Match(shared, derive(reader_flat.substitute(names), writer_places, writers, shared), names)


def _same_iteration(edge: Dependence, candidate: Match) -> bool:
    """Whether the dimensions on which the store and the load agree determine the shared iteration."""
    store, load = edge
    layout, ranges = layout_of(load.source), Ranges().inside(candidate.axes)
    stored = [simplify(i.substitute(candidate.first), ranges) for i in store.index.data]
    loaded = [simplify(i.substitute(candidate.second), ranges) for i in load.index.data]
    outer = layout.names.union(axis.name for axis in candidate.axes)
    dims = [d for d, i in enumerate(stored) if i == loaded[d] and i.names <= outer and not i.names <= layout.names]
    return digits(_flat(stored, layout.shape, dims, candidate.axes), candidate.axes) is not None
