"""Reads at computed positions. Only `index` counts a negative position from the end; the others raise."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from toroid.dialects.dtypes import DType
from toroid.dialects.elementwise.term import Term
from toroid.frontends.pytorch.builder import Unsupported, rank_of, shape_of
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


@lowers("index.Tensor _unsafe_index")
def index(call: Call, x: Term, indices: Sequence[Term | None]) -> Term:
    graph = call.graph
    given = {dim: positions for dim, positions in enumerate(indices) if positions is not None}
    if not given or any(positions.dtype in (DType.BOOL, DType.U8) for positions in given.values()):
        raise Unsupported("indexing with a mask")
    # The indices' dimensions take the place of those they index if these are adjacent, and come first if not.
    width = max(map(rank_of, given.values()))
    first = min(given) if max(given) - min(given) + 1 == len(given) else 0
    others = iter([*range(first), *range(first + width, len(call.shape))])
    sources: list[int | Term] = []
    for dim, size in enumerate(shape_of(x)):
        if dim in given:
            positions = given[dim].cast(DType.I64)
            positions = (positions < 0).select(positions + graph.tensor(size, DType.I64), positions)
            sources.append(
                graph.broadcast(positions, range(first + width - rank_of(positions), first + width), call.shape)
            )
        else:
            sources.append(next(others))
    return graph.gather(x, sources, call.shape)
