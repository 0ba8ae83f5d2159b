"""Operators that rearrange elements. Inside a graph a view is a value like any other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import layout_of
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import Operand, Unsupported, rank_of, replaced, shape_of
from toroid.dialects.index import ONE, ZERO, Expr, ExprLike, maximum, minimum, simplify
from toroid.frontends.pytorch.lowerings.call import Call, Registry, fixed, wrapped

lowers = Registry()


@lowers("view.default _unsafe_view _reshape_alias view_copy.default squeeze unsqueeze squeeze_copy unsqueeze_copy")
@lowers("prims.reshape prims.squeeze prims.split_dim prims.collapse prims.collapse_view")
def reshape(call: Call, x: Term, *_: Any) -> Term:
    return call.graph.reshape(x, call.shape)


@lowers("as_strided")
def as_strided(call: Call, x: Term, size: Any, stride: Any, storage_offset: Any = None) -> Term:
    """Only the form that decompositions use in place of a reshape. The importer handles the rest."""
    result, whole = call.results[0], call.results[0].count == layout_of(x.value).count
    if storage_offset is not None or not (whole and result.is_contiguous and call.traced_arguments[0].is_contiguous()):
        raise Unsupported("as_strided inside a decomposition")
    return reshape(call, x)


@lowers("expand expand_copy")
def expand(call: Call, x: Term, size: Any, implicit: bool = False) -> Term:
    return call.graph.expand(x, call.shape)


@lowers("prims.broadcast_in_dim")
def broadcast_in_dim(call: Call, x: Term, shape: Any, dims: Sequence[int]) -> Term:
    return call.graph.broadcast(x, dims, call.shape)


@lowers("permute permute_copy prims.transpose")
def permute(call: Call, x: Term, dims: Sequence[int]) -> Term:
    return call.graph.transpose(x, (wrapped(dim, rank_of(x)) for dim in dims))


@lowers("transpose transpose_copy t t_copy")
def transpose(call: Call, x: Term, first: int = 0, second: int = -1) -> Term:
    return call.graph.swap(x, fixed(first), fixed(second)) if rank_of(x) else x


def _position(call: Call, index: ExprLike | None, size: Expr) -> Expr:
    """Where a slice starts, counting a negative index from the end."""
    index = Expr.of(index or 0)
    return simplify(maximum(index + size, 0), call.graph.ranges) if call.graph.is_negative(index) else index


@lowers("slice slice_copy")
def slice_(
    call: Call, x: Term, dim: int = 0, start: ExprLike | None = None, end: Any = None, step: ExprLike = 1
) -> Term:
    dim = wrapped(dim, rank_of(x))
    step = 1 if call.shape[dim] in (0, 1) else step
    return call.graph.slice(
        x, dim, 0 if call.shape[dim] == 0 else _position(call, start, shape_of(x)[dim]), call.shape[dim], step
    )


@lowers("narrow_copy")
def narrow(call: Call, x: Term, dim: int, start: ExprLike, length: Any) -> Term:
    return slice_(call, x, dim, start)


def _diagonal_corner(call: Call, x: Term, offset: int, first: int, second: int, length: Expr) -> tuple[Term, int, int]:
    """The square whose main diagonal is the one asked for, and its two dimensions."""
    first, second = wrapped(first, rank_of(x)), wrapped(second, rank_of(x))
    for dim, start in ((first, -fixed(offset)), (second, offset)):
        x = call.graph.slice(x, dim, max(start, 0), length)
    return x, first, second


@lowers("diagonal diagonal_copy")
def diagonal(call: Call, x: Term, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Term:
    if call.results[0].count == 0:
        return call.graph.full(0, call.dtype, call.shape)
    square, first, second = _diagonal_corner(call, x, offset, dim1, dim2, call.shape[-1])
    others, steps = iter(range(rank_of(x))), call.graph.iota(call.shape, len(call.shape) - 1)
    return call.graph.gather(
        square, [steps if d in (first, second) else next(others) for d in range(rank_of(x))], call.shape
    )


@lowers("diagonal_scatter")
def diagonal_scatter(call: Call, base: Term, patch: Term, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Term:
    graph, rank = call.graph, rank_of(base)
    first, second = wrapped(dim1, rank), wrapped(dim2, rank)
    low = [*[0] * (rank - 2), max(-fixed(offset), 0)]
    rows = graph.pad(patch.cast(call.dtype), low, (*shape_of(patch)[:-1], call.shape[first]), 0)
    values = graph.broadcast(rows, [*(d for d in range(rank) if d not in (first, second)), first], call.shape)
    return (graph.iota(call.shape, first) + offset).apply("eq", graph.iota(call.shape, second)).select(values, base)


@lowers("select select_copy")
def select(call: Call, x: Term, dim: int, index: ExprLike) -> Term:
    dim = wrapped(dim, rank_of(x))
    size, index = shape_of(x)[dim], Expr.of(index)
    if index.names.isdisjoint(call.graph.late):
        position = size + index if call.graph.is_negative(index) else index
    else:
        position = index + size * minimum(maximum(-index, 0), 1)
    return call.graph.reshape(call.graph.slice(x, dim, position, 1), call.shape)


@lowers("split split_with_sizes split_with_sizes_copy split_copy unsafe_split unsafe_split_with_sizes")
def split(call: Call, x: Term, sizes: Any, dim: int = 0) -> list[Term]:
    dim, start, parts = wrapped(dim, rank_of(x)), ZERO, []
    for result in call.results:
        parts.append(call.graph.slice(x, dim, start, result.shape[dim]))
        start += result.shape[dim]
    return parts


@lowers("unbind unbind_copy")
def unbind(call: Call, x: Term, dim: int = 0) -> list[Term]:
    return [select(call, x, dim, index) for index in range(len(call.results))]


@lowers("flip prims.rev")
def flip(call: Call, x: Term, dims: Sequence[int]) -> Term:
    for dim in dims if rank_of(x) else ():
        size = shape_of(x)[dim]
        x = call.graph.slice(x, wrapped(dim, rank_of(x)), size - 1, size, -1)
    return x


@lowers("repeat")
def repeat(call: Call, x: Term, repeats: Sequence[ExprLike]) -> Term:
    sizes = (ONE,) * (len(repeats) - rank_of(x)) + shape_of(x)
    tiled = tuple(size for pair in zip(map(Expr.of, repeats), sizes, strict=True) for size in pair)
    copies = call.graph.broadcast(call.graph.reshape(x, sizes), range(1, len(tiled), 2), tiled)
    return call.graph.reshape(copies, call.shape)


@lowers("unfold unfold_copy")
def unfold(call: Call, x: Term, dim: int, size: Any, step: int) -> Term:
    if not rank_of(x):
        raise Unsupported("unfolding a scalar")
    return call.graph.window(x, [wrapped(dim, rank_of(x))], [fixed(step)], [1], call.shape)


@lowers("cat prims.cat")
def cat(call: Call, tensors: Sequence[Term], dim: int = 0) -> Term:
    parts = [x.cast(call.dtype) for x in tensors if ZERO not in shape_of(x)]
    if not parts:
        return call.graph.full(0, call.dtype, call.shape)
    return call.graph.concat(parts, wrapped(dim, len(call.shape)), call.shape)


@lowers("constant_pad_nd")
def constant_pad(call: Call, x: Term, margins: Sequence[ExprLike], value: Operand = 0) -> Term:
    if isinstance(value, Term | Expr):
        raise Unsupported("a symbolic padding value")
    low = [*margins[::2], *[0] * (rank_of(x) - len(margins) // 2)]
    return call.graph.pad(x, reversed(low), call.shape, value)


def _mirrored_pad(names: str, step: int) -> None:
    """A margin walks back into the tensor, or stands still on its edge."""

    def lower(call: Call, x: Term, margins: Sequence[int]) -> Term:
        graph = call.graph
        for dim, low, high in zip(reversed(range(rank_of(x))), margins[::2], margins[1::2], strict=False):
            size, (grows_low, grows_high) = shape_of(x)[dim], (max(fixed(margin), 0) for margin in (low, high))
            before = graph.slice(x, dim, grows_low * step, grows_low, -step)
            after = graph.slice(x, dim, size - 1 - step, grows_high, -step)
            x = graph.concat([before, x, after], dim, replaced(shape_of(x), dim, size + grows_low + grows_high))
            x = graph.slice(x, dim, grows_low - low, size + low + high)
        return x

    lowers(names)(lower)


_mirrored_pad("reflection_pad1d reflection_pad2d reflection_pad3d", 1)
_mirrored_pad("replication_pad1d replication_pad2d replication_pad3d", 0)


@lowers("roll")
def roll(call: Call, x: Term, shifts: Sequence[ExprLike], dims: Sequence[int] = ()) -> Term:
    graph = call.graph
    if call.results[0].count == 0:
        return x
    x = x if dims else graph.reshape(x, [call.results[0].count])
    for shift, dim in zip(shifts, dims or [0], strict=True):
        dim, size = wrapped(dim, rank_of(x)), shape_of(x)[dim]
        moved = Expr.of(shift) % size
        x = graph.concat(
            [graph.slice(x, dim, size - moved, moved), graph.slice(x, dim, 0, size - moved)], dim, shape_of(x)
        )
    return graph.reshape(x, call.shape)


def _patched(call: Call, base: Term, patch: Term, dim: int, start: Expr) -> Term:
    graph, size, length = call.graph, call.shape[dim], shape_of(patch)[dim]
    start = simplify(minimum(start, size), graph.ranges) if length == 0 else start
    before, after = (graph.slice(base, dim, 0, start), graph.slice(base, dim, start + length, size - start - length))
    return graph.concat([before, patch.cast(call.dtype), after], dim, call.shape)


@lowers("select_scatter")
def select_scatter(call: Call, base: Term, patch: Term, dim: int, index: ExprLike) -> Term:
    dim = wrapped(dim, rank_of(base))
    row = call.graph.reshape(call.graph.expand(patch, replaced(call.shape, dim)), replaced(call.shape, dim, 1))
    return _patched(call, base, row, dim, _position(call, index, call.shape[dim]))


@lowers("slice_scatter")
def slice_scatter(
    call: Call, base: Term, patch: Term, dim: int = 0, start: ExprLike | None = None, end: Any = None, step: int = 1
) -> Term:
    graph, dim = call.graph, wrapped(dim, rank_of(base))
    first, length = _position(call, start, call.shape[dim]), shape_of(patch)[dim]
    if fixed(step) == 1 or length in (0, 1):
        return _patched(call, base, patch, dim, first)
    # Repeat each element of the patch `step` times, and keep it where it is the first of its repeats.
    stretched = replaced(shape_of(patch), dim, length, step)
    repeated = graph.broadcast(patch.cast(call.dtype), (d + (d > dim) for d in range(rank_of(patch))), stretched)
    chosen = graph.iota(stretched, dim + 1).apply("eq", 0)
    flat, low = replaced(shape_of(patch), dim, length * step), replaced([ZERO] * rank_of(base), dim, first)
    mask, values = (graph.pad(graph.reshape(x, flat), low, call.shape, 0) for x in (chosen, repeated))
    return mask.cast(DType.BOOL).select(values, base)
