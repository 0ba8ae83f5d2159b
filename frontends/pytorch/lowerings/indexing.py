"""Reads at computed positions. Only `index` counts a negative position from the end; the others raise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from toroid.dialects.dtypes import DType
from toroid.dialects.elementwise.term import Term
from toroid.dialects.index import Expr
from toroid.dialects.types import Shape
from toroid.frontends.pytorch.builder import GraphBuilder, Unsupported, rank_of, shape_of
from toroid.frontends.pytorch.lowerings.call import Call, Registry, wrapped

lowers = Registry()


@lowers("embedding")
def embedding(call: Call, table: Term, ids: Term, *gradient_options: Any) -> Term:
    rows = call.graph.broadcast(ids, range(rank_of(ids)), call.shape)
    return call.graph.gather(table, [rows, *range(rank_of(ids), len(call.shape))], call.shape)


def _along(call: Call, x: Term, dim: int, positions: Term) -> Term:
    if not rank_of(x) or not call.shape:
        return call.graph.gather(call.graph.reshape(x, shape_of(x) or [1]), [positions], call.shape)
    return call.graph.gather(
        x, [positions if d == wrapped(dim, rank_of(x)) else d for d in range(rank_of(x))], call.shape
    )


@lowers("index_select")
def index_select(call: Call, x: Term, dim: int, index: Term) -> Term:
    if not call.shape:
        return _along(call, x, dim, call.graph.reshape(index, ()))
    return _along(call, x, dim, call.graph.broadcast(index, [wrapped(dim, rank_of(x))] * rank_of(index), call.shape))


@lowers("gather")
def gather(call: Call, x: Term, dim: int, index: Term, sparse_grad: bool = False) -> Term:
    if call.results[0].count == 0:
        return call.graph.full(0, call.dtype, call.shape)
    return _along(call, x, dim, index)


def from_either_end(graph: GraphBuilder, positions: Term, size: Expr) -> Term:
    positions = positions.cast(DType.I64)
    return (positions < 0).select(positions + graph.tensor(size, DType.I64), positions)


def advanced_sources(graph: GraphBuilder, x: Term, indices: Sequence[Term | None]) -> tuple[list[int | Term], Shape]:
    """What indexes each dimension of `x` in `x[indices]`, and the shape of that."""
    given = {dim: positions for dim, positions in enumerate(indices) if positions is not None}
    if not given or any(positions.dtype in (DType.BOOL, DType.U8) for positions in given.values()):
        raise Unsupported("indexing with a mask")
    # The indices' dimensions take the place of those they index if these are adjacent, and come first if not.
    common, rest = graph.common_shape(list(given.values())), [n for d, n in enumerate(shape_of(x)) if d not in given]
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    shape, last = (*rest[:first], *common, *rest[first:]), first + len(common)
    others = iter([*range(first), *range(last, len(shape))])
    sources: list[int | Term] = []
    for dim, size in enumerate(shape_of(x)):
        if dim in given:
            positions = from_either_end(graph, given[dim], size)
            sources.append(graph.broadcast(positions, range(last - rank_of(positions), last), shape))
        else:
            sources.append(next(others))
    return sources, shape


@lowers("index.Tensor _unsafe_index")
def index(call: Call, x: Term, indices: Sequence[Term | None]) -> Term:
    return call.graph.gather(x, *advanced_sources(call.graph, x, indices))
