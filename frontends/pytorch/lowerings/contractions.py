"""Matrix products."""

from __future__ import annotations

from typing import Any

from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import Operand, Unsupported, rank_of, shape_of
from toroid.frontends.pytorch.lowerings.call import Call, Registry, wrapped

lowers = Registry()


@lowers("mm.default bmm.default mv dot")
def matmul(call: Call, lhs: Term, rhs: Term) -> Term:
    """Gives the sum before it is rounded to a narrow float."""
    graph = call.graph
    lhs = graph.reshape(lhs, (1, *shape_of(lhs))) if rank_of(lhs) == 1 else lhs
    rhs = graph.reshape(rhs, (*shape_of(rhs), 1)) if rank_of(rhs) == 1 else rhs
    return graph.reshape(graph.matmul(lhs, rhs), call.shape)


@lowers("_int_mm.default")
def integer_matmul(call: Call, lhs: Term, rhs: Term) -> Term:
    return call.graph.matmul(lhs.cast(call.dtype), rhs.cast(call.dtype))


def _with_bias(call: Call, product: Term, bias: Term, beta: Operand, alpha: Operand) -> Term:
    graph, wide = call.graph, call.dtype.widened
    result = _scaled(product, graph.tensor(alpha, wide), alpha if call.dtype is wide else 1)
    return (
        result if beta == 0 else result + _scaled(graph.tensor(bias, wide, call.shape), graph.tensor(beta, wide), beta)
    )


def _scaled(x: Term, factor: Term, given: Operand) -> Term:
    """As in BLAS, a factor of zero ignores `x`, even a NaN in it. Eager's products of narrow floats don't use BLAS."""
    if isinstance(given, int | float):
        return x.like(0) if given == 0 else x * factor
    return factor.apply("eq", 0).select(0, x * factor)


@lowers("addmm.default addmv")
def add_matmul(call: Call, bias: Term, lhs: Term, rhs: Term, beta: Operand = 1, alpha: Operand = 1) -> Term:
    return _with_bias(call, matmul(call, lhs, rhs), bias, beta, alpha)


@lowers("baddbmm.default")
def add_batched_matmul(call: Call, bias: Term, lhs: Term, rhs: Term, beta: Operand = 1, alpha: Operand = 1) -> Term:
    if alpha == 0:
        raise Unsupported("a zero alpha, which eager lets hide a NaN only in large products")
    return add_matmul(call, bias, lhs, rhs, beta, alpha)


@lowers("addbmm")
def add_summed_matmuls(call: Call, bias: Term, lhs: Term, rhs: Term, beta: Operand = 1, alpha: Operand = 1) -> Term:
    return _with_bias(call, call.graph.reduce(call.graph.matmul(lhs, rhs), "add", [0])[0], bias, beta, alpha)


@lowers("_trilinear")
def trilinear(call: Call, a: Term, b: Term, c: Term, *dims: Any) -> Term:
    """Each operand gains its own new dimensions, and the fourth list is summed away."""
    graph, factors = call.graph, []
    for x, new in zip((a, b, c), dims, strict=False):
        sizes, rank = iter(shape_of(x)), rank_of(x) + len(new)
        factors.append(graph.reshape(x, [1 if d in new or d - rank in new else next(sizes) for d in range(rank)]))
    first, second, third = (x.cast(x.dtype.widened) for x in factors)
    return graph.reduce(first * second * third, "add", [wrapped(d, rank_of(first)) for d in dims[3]])[0]
