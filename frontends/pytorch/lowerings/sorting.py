"""Sorts and searches. Every sort is stable, since each key carries its position."""

from __future__ import annotations

from typing import Any

from toroid.dialects.dtypes import DType
from toroid.dialects.elementwise.term import Term
from toroid.dialects.graph_builder import GraphBuilder, Operand, Unsupported, rank_of, shape_of
from toroid.dialects.types import layout_of
from toroid.frontends.pytorch.lowerings.call import Call, Registry, wrapped
from toroid.frontends.pytorch.lowerings.keys import to_key
from toroid.frontends.pytorch.lowerings.pointwise import common_dtype

lowers = Registry()

_WORD = 0xFFFFFFFF
_LONGEST_ON_GPU = 4096
"""One program sorts a whole row. Beyond this, ATen's sort, which shares a row among many, is the one to use."""


def along(graph: GraphBuilder, x: Term, dim: int, positions: Term) -> Term:
    return graph.gather(x, [positions if d == dim else d for d in range(rank_of(x))], shape_of(positions))


def order_of(graph: GraphBuilder, x: Term, dim: int, *, descending: bool = False) -> Term:
    """The positions that would sort `x`. A 64-bit key takes two sorts, the low half first."""
    length = shape_of(x)[dim]
    if graph.on_gpu and length.evaluate(graph.hints) > _LONGEST_ON_GPU:
        raise Unsupported("a sort of rows this long on a GPU")
    graph.require(_WORD - length)
    key = to_key(x.cast(x.dtype.widened) + 0.0 if x.dtype.is_float else x)  # the two zeros tie
    key = (~key if descending else key).cast(DType.I64)

    def by(word: Term) -> Term:
        return graph.sort((word << 32) | graph.iota(shape_of(x), dim), dim) & _WORD

    if x.dtype.size < 8:
        return by(key)
    rough = by((key & _WORD) - (1 << 31))
    return along(graph, rough, dim, by(along(graph, key >> 32, dim, rough)))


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
    order = graph.slice(order_of(graph, x, dim, descending=largest), dim, 0, call.shape[dim])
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
