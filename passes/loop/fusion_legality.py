"""When two nests may become one, and along which axes.

The fused nest runs over axes that the two share, which may be split, joined or reordered to match. The rest of each
nest's axes become an inner loop. That is legal if every element that the second nest reads from the first is stored
in the same shared iteration.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from toroid.dialects import loop
from toroid.dialects.core.fields import Axis, count
from toroid.dialects.core.types import dense_strides, layout_of
from toroid.dialects.index import ZERO, Expr, Ranges, product, simplify
from toroid.passes.analysis.nests import digits, has_inner_loops, loads_by_tensor

Pair = tuple[loop.Access, loop.LoadOp]
"""Two accesses to one tensor: in the first nest, and in the second."""


@dataclass(frozen=True)
class Match:
    """The shared axes, and some axes of each nest in terms of them. Their names start with `$`."""

    axes: tuple[Axis, ...]
    first: Mapping[str, Expr]
    second: Mapping[str, Expr]

    def reorders(self, first: loop.NestOp, second: loop.NestOp) -> bool:
        """Whether an axis that becomes an inner loop was outside one that is shared."""
        sides = ((first, self.first), (second, self.second))
        return any({axis.name for axis in nest.axes.data[: len(names)]} != set(names) for nest, names in sides)


@dataclass(frozen=True)
class Refusal:
    reason: str


class _Counter(NamedTuple):
    axes: Sequence[Axis]
    flat: Expr
    """The element that they are at."""
    places: Mapping[str, Expr]


def dependences(first: loop.NestOp, second: loop.NestOp) -> list[Pair] | None:
    """None if the second reads a result that has no store."""
    pairs: list[Pair] = []
    for tensor, loads in loads_by_tensor(second).items():
        if tensor.owner is first:
            if (store := first.store_of(first.results.index(tensor))) is None:
                return None
            pairs += ((store, load) for load in loads)
    return pairs


def common_reads(first: loop.NestOp, second: loop.NestOp) -> list[Pair]:
    theirs = loads_by_tensor(first)
    return [(theirs[tensor][0], loads[0]) for tensor, loads in loads_by_tensor(second).items() if tensor in theirs]


def match(first: loop.NestOp, second: loop.NestOp, *, may_share_none: bool = False) -> Match | Refusal:
    """The most axes that the nests can share, in their own order if possible.

    With `may_share_none`, a consumer may become an inner loop of a producer that has no axes.
    """
    if first.updates() or second.updates():
        return Refusal("a scatter may write to any element")
    edges = dependences(first, second)
    if edges is None or count(first.axes.data) == 0 or count(second.axes.data) == 0:
        return Refusal("one of them is empty")
    if second.contraction() is not None or first.has_inner_contraction() or second.has_inner_contraction():
        return Refusal("the operands of a contraction are read whole")
    if first.contraction() is not None and (not edges or has_inner_loops(second)):
        return Refusal("only an elementwise consumer can follow a contraction")
    if not edges and [axis.extent for axis in first.axes.data] == [axis.extent for axis in second.axes.data]:
        return Match(*_shared(first.axes.data), _shared(second.axes.data)[1])
    if may_share_none and edges and not first.axes.data and first.contraction() is None:
        return Match((), {}, {})
    largest = sorted(common_reads(first, second), key=lambda pair: -len(pair[1].index.data))
    reordering: Match | None = None
    for pair in (edges or largest)[:1]:
        for candidate in _candidates(pair, first, second):
            whole = (len(candidate.first), len(candidate.second)) == (len(first.axes.data), len(second.axes.data))
            if (whole or first.contraction() is None) and all(same_iteration(e, candidate) for e in edges or [pair]):
                if not candidate.reorders(first, second):
                    return candidate
                reordering = reordering or candidate
    reason = "it reads elements that other iterations store" if edges else "they walk what they share in other ways"
    return reordering or Refusal(reason)


def _candidates(pair: Pair, first: loop.NestOp, second: loop.NestOp) -> Iterator[Match]:
    axes = second.axes.data
    prefixes = [axes[:kept] for kept in range(len(axes), 0 if axes or first.axes.data else -1, -1)]
    moving = tuple(axis for axis in axes if any(axis.name in i.names for i in pair[1].index.data))
    inner = {axis.name for axis in loop.axes_around(pair[0])} - {axis.name for axis in first.axes.data}
    outer = [
        ours for theirs, ours in zip(pair[0].index.data, pair[1].index.data, strict=True) if not theirs.names & inner
    ]
    across = tuple(axis for axis in moving if any(axis.name in i.names for i in outer))
    for readers in dict.fromkeys([*prefixes, *filter(None, (moving, across))]):
        if (found := _through(pair, first, readers)) is not None:
            yield found


def _shared(axes: Sequence[Axis]) -> tuple[tuple[Axis, ...], dict[str, Expr]]:
    shared = tuple(Axis(f"${at}", axis.extent) for at, axis in enumerate(axes))
    return shared, {old.name: Expr.of(new.name) for old, new in zip(axes, shared, strict=True)}


def _flat(index: Sequence[Expr], shape: Sequence[Expr], dims: Sequence[int], axes: Sequence[Axis]) -> Expr:
    """The row-major position among some of the dimensions."""
    strides = dense_strides(tuple(shape[dim] for dim in dims))
    flat = sum((index[dim] * stride for dim, stride in zip(dims, strides, strict=True)), ZERO)
    return simplify(flat, Ranges().inside(axes))


def _derived(flat: Expr, places: Mapping[str, Expr], axes: Sequence[Axis], shared: Sequence[Axis]) -> dict[str, Expr]:
    ranges = Ranges().inside(shared)
    return {name: simplify(flat // places[name] % extent, ranges) for name, extent in axes}


def _counters(
    store: loop.Access, loaded: Sequence[Expr], first: loop.NestOp, readers: Sequence[Axis]
) -> tuple[_Counter, _Counter] | None:
    """The axes of `first` that touch what `readers` load, and `readers`, if both count through the same elements."""
    stored, layout = store.index.data, layout_of(store.tensor)
    shape, sizes = layout.shape, layout.names
    writer_names = sizes.union(first.defines_inside())
    reader_names = sizes.union(axis.name for axis in readers)
    dims = [d for d in range(len(shape)) if stored[d].names <= writer_names and loaded[d].names <= reader_names]
    dims = [d for d in dims if not loaded[d].names <= sizes]
    writers = [axis for axis in first.axes.data if any(axis.name in stored[d].names for d in dims)]
    if not count(writers) == count(readers) == product(shape[dim] for dim in dims):
        return None
    writer_flat, reader_flat = _flat(stored, shape, dims, writers), _flat(loaded, shape, dims, readers)
    writer_places, reader_places = digits(writer_flat, writers), digits(reader_flat, readers)
    if writer_places is None or reader_places is None:
        return None
    return _Counter(writers, writer_flat, writer_places), _Counter(readers, reader_flat, reader_places)


def writer_positions(
    store: loop.Access, loaded: Sequence[Expr], nest: loop.NestOp, readers: Sequence[Axis]
) -> dict[str, Expr] | None:
    """Where the axes of a nest are when it stores what `readers` load."""
    found = _counters(store, loaded, nest, readers)
    return None if found is None else _derived(found[1].flat, found[0].places, found[0].axes, readers)


def _through(pair: Pair, first: loop.NestOp, readers: Sequence[Axis]) -> Match | None:
    if (found := _counters(pair[0], pair[1].index.data, first, readers)) is None:
        return None
    (writers, writer_flat, writer_places), (_, reader_flat, reader_places) = found
    # Share the finer axes, which need no division, unless a contraction must keep its own.
    if len(writers) >= len(readers) or first.contraction() is not None:
        shared, names = _shared(writers)
        return Match(shared, names, _derived(writer_flat.substitute(names), reader_places, readers, shared))
    shared, names = _shared(readers)
    return Match(shared, _derived(reader_flat.substitute(names), writer_places, writers, shared), names)


def same_iteration(pair: Pair, candidate: Match) -> bool:
    """Whether the dimensions on which the two accesses agree determine the shared iteration."""
    store, load = pair
    layout, ranges = layout_of(load.source), Ranges().inside(candidate.axes)
    stored = [simplify(i.substitute(candidate.first), ranges) for i in store.index.data]
    loaded = [simplify(i.substitute(candidate.second), ranges) for i in load.index.data]
    outer = layout.names.union(axis.name for axis in candidate.axes)
    dims = [d for d, i in enumerate(stored) if i == loaded[d] and i.names <= outer and not i.names <= layout.names]
    return determines(stored, layout.shape, dims, candidate.axes)


def determines(index: Sequence[Expr], shape: Sequence[Expr], dims: Sequence[int], axes: Sequence[Axis]) -> bool:
    """Whether these dimensions of an index tell the position along all the axes."""
    return digits(_flat(index, shape, dims, axes), axes) is not None
