"""Sorts and searches. Every sort is stable, since each key carries its position."""

from __future__ import annotations

from typing import Any

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import layout_of
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, Operand, Unsupported, rank_of, replaced, shape_of
from toroid.dialects.index import Expr
from toroid.frontends.pytorch.lowerings.call import Call, Registry, wrapped
from toroid.frontends.pytorch.lowerings.keys import to_key
from toroid.frontends.pytorch.lowerings.pointwise import common_dtype

lowers = Registry()

_WORD = 0xFFFFFFFF
_SMALLEST_GROUP = 8
_LONGEST_ON_GPU = 4096
"""One program sorts a whole row. Beyond this, ATen's sort, which shares a row among many, is the one to use."""


def along(graph: GraphBuilder, x: Term, dim: int, positions: Term) -> Term:
    return graph.gather(x, [positions if d == dim else d for d in range(rank_of(x))], shape_of(positions))


def _sorted(graph: GraphBuilder, keys: Term, dim: int) -> Term:
    if graph.on_gpu and shape_of(keys)[dim].evaluate(graph.hints) > _LONGEST_ON_GPU:
        raise Unsupported("a sort of rows this long on a GPU")
    return graph.sort(keys, dim)


def _lowest(graph: GraphBuilder, keys: Term, dim: int, count: Expr) -> Term:
    """The first keys in order. Of a long row cut into groups, they lie in as many groups: those that start lowest."""
    shape, length = shape_of(keys), shape_of(keys)[dim]
    size = 1 << (length.offset // count.offset).bit_length() // 2 if length.constant and count.constant else 1
    if size >= _SMALLEST_GROUP:
        groups = length.ceildiv(size)
        padded = graph.pad(keys, [0] * len(shape), replaced(shape, dim, groups * size), DType.I64.highest)
        grouped = graph.reshape(padded, replaced(shape, dim, groups, size))
        firsts = _sorted(graph, graph.reduce(grouped, "min", [dim + 1])[0], dim)
        chosen = (graph.slice(firsts, dim, 0, count) & _WORD) >> size.bit_length() - 1
        others = [d for d in range(len(shape) + 1) if d != dim + 1]
        rivals = along(graph, grouped, dim, graph.broadcast(chosen, others, replaced(shape, dim, count, size)))
        keys = graph.reshape(rivals, replaced(shape, dim, count * size))
    return graph.slice(_sorted(graph, keys, dim), dim, 0, count)


def order_of(graph: GraphBuilder, x: Term, dim: int, *, descending: bool = False, count: Expr | None = None) -> Term:
    """The positions that would sort `x`, or the first so many. A 64-bit key takes two sorts, the low half first."""
    length = shape_of(x)[dim]
    graph.require(_WORD - length)
    key = to_key(x.cast(x.dtype.widened) + 0.0 if x.dtype.is_float else x)  # the two zeros tie
    key = (~key if descending else key).cast(DType.I64)

    def by(word: Term, count: Expr | None) -> Term:
        keys = (word << 32) | graph.iota(shape_of(x), dim)
        return (_sorted(graph, keys, dim) if count is None else _lowest(graph, keys, dim, count)) & _WORD

    if x.dtype.size < 8:
        return by(key, count)
    rough = by((key & _WORD) - (1 << 31), None)
    return along(graph, rough, dim, by(along(graph, key >> 32, dim, rough), count))


@lowers("sort")
def sort(call: Call, x: Term, dim: int = -1, descending: bool = False, stable: Any = None) -> list[Term]:
    if not rank_of(x) or layout_of(x.value).count == 0:
        return [x, call.graph.full(0, DType.I64, call.shape)]
    dim = wrapped(dim, rank_of(x))
    order = order_of(call.graph, x, dim, descending=descending)
    return [along(call.graph, x, dim, order), order]


def check_ties_are_rare(call: Call, x: Term) -> None:
    """Which of equal values eager picks is unspecified, but users of types with few values would see the change."""
    if x.dtype not in (DType.F32, DType.F64) and call.is_used(1):
        raise Unsupported(f"the positions of ties among {x.dtype}")


@lowers("topk")
def topk(call: Call, x: Term, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Term]:
    if not rank_of(x) or call.results[0].count == 0:
        return [
            call.graph.full(0, call.dtype, call.shape) if rank_of(x) else x,
            call.graph.full(0, DType.I64, call.shape),
        ]
    if not sorted:
        raise Unsupported("the order of an unsorted topk")
    check_ties_are_rare(call, x)
    graph, dim = call.graph, wrapped(dim, rank_of(x))
    if k == 1 and largest:
        return graph.reduce(x, "argmax", [dim], keep=True)
    order = order_of(graph, x, dim, descending=largest, count=call.shape[dim])
    return [along(graph, x, dim, order), order]


@lowers("searchsorted")
def searchsorted(
    call: Call,
    boundaries: Term,
    values: Operand,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Term | None = None,
) -> Term:
    graph, dtype = call.graph, common_dtype(call.traced_arguments[:2])
    if sorter is not None:
        boundaries = along(graph, boundaries, rank_of(boundaries) - 1, sorter)
    side = "right" if right or side == "right" else "left"
    return graph.bucketize(graph.tensor(values, dtype, call.shape), boundaries.cast(dtype), side)


@lowers("bucketize")
def bucketize(call: Call, values: Operand, boundaries: Term, **options: Any) -> Term:
    return searchsorted(call, boundaries, values, **options)
