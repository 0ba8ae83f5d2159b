"""Reads at computed positions. Only `index` counts a negative position from the end; the others raise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import Shape, dense_strides, layout_of
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, Unsupported, rank_of, shape_of
from toroid.dialects.index import Expr, product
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


def _chosen(call: Call, mask: Term, count: Expr) -> Term:
    """The row-major positions of the first `count` true elements: where the running count passes each number."""
    graph = call.graph
    (seen,) = graph.scan(
        [graph.reshape(mask, [layout_of(mask.value).count]).cast(DType.BOOL).cast(DType.I64)], "add", 0
    )
    return graph.bucketize(graph.iota((count,), 0), seen, "right")


@lowers("masked_select")
def masked_select(call: Call, x: Term, mask: Term) -> Term:
    graph, shape = call.graph, call.graph.common_shape([x, mask])
    flat = graph.reshape(graph.expand(x, shape), [product(shape)])
    return graph.gather(flat, [_chosen(call, graph.expand(mask, shape), call.shape[0])], call.shape)


@lowers("masked_scatter")
def masked_scatter(call: Call, base: Term, mask: Term, source: Term) -> Term:
    graph, count = call.graph, layout_of(source.value).count
    if count == 0:
        raise Unsupported("an empty source")
    chosen = graph.reshape(graph.expand(mask, call.shape), [call.results[0].count]).cast(DType.I64)
    taken = graph.gather(
        graph.reshape(source, [count]), [(graph.scan([chosen], "add", 0)[0] - 1) * chosen], shape_of(chosen)
    )
    return mask.cast(DType.BOOL).select(graph.reshape(taken, call.shape), graph.expand(base, call.shape))


@lowers("nonzero nonzero_static")
def nonzero(call: Call, x: Term, size: Any = None, fill_value: int = -1) -> Term:
    graph, count = call.graph, layout_of(x.value).count
    if count == 0 or not rank_of(x):
        return graph.full(fill_value, DType.I64, call.shape)
    flat = graph.reshape(_chosen(call, x, call.shape[0]), (call.shape[0], 1))
    digits = zip(dense_strides(shape_of(x)), shape_of(x), strict=True)
    columns = [(flat / graph.tensor(step, DType.I64)).apply("rem", graph.tensor(n, DType.I64)) for step, n in digits]
    return (flat < graph.tensor(count, DType.I64)).select(graph.concat(columns, 1, call.shape), fill_value)


def from_either_end(graph: GraphBuilder, positions: Term, size: Expr) -> Term:
    positions = positions.cast(DType.I64)
    return (positions < 0).select(positions + graph.tensor(size, DType.I64), positions)


def sole_mask(indices: Sequence[Term | None]) -> tuple[int, Term] | None:
    """Its first dimension too, if the only index is a mask."""
    given = [(dim, each) for dim, each in enumerate(indices) if each is not None]
    return given[0] if len(given) == 1 and given[0][1].dtype in (DType.BOOL, DType.U8) else None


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
    if (masked := sole_mask(indices)) is not None:
        (dim, mask), shape = masked, shape_of(x)
        rows = call.graph.reshape(x, (*shape[:dim], product(shape_of(mask)), *shape[dim + rank_of(mask) :]))
        return index_select(call, rows, dim, _chosen(call, mask, call.shape[dim]))
    return call.graph.gather(x, *advanced_sources(call.graph, x, indices))
