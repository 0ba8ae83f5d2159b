"""Matrix products."""

from __future__ import annotations

from typing import Any

from toroid.dialects.elementwise.term import Term
from toroid.dialects.graph_builder import Operand, rank_of, shape_of
from toroid.frontends.pytorch.lowerings.call import Call, Registry, wrapped

lowers = Registry()


@lowers("mm.default bmm.default mv dot")
def matmul(call: Call, lhs: Term, rhs: Term) -> Term:
    """Gives the sum before it is rounded to a narrow float."""
    graph = call.graph
    lhs = graph.reshape(lhs, (1, *shape_of(lhs))) if rank_of(lhs) == 1 else lhs
    rhs = graph.reshape(rhs, (*shape_of(rhs), 1)) if rank_of(rhs) == 1 else rhs
    return graph.reshape(graph.matmul(lhs, rhs), call.shape)


def _with_bias(call: Call, product: Term, bias: Term, beta: Operand, alpha: Operand) -> Term:
    graph, wide = call.graph, call.dtype.widened
    result = product * graph.tensor(alpha, wide)
    # A zero beta ignores the bias, even a NaN in it.
    return result if beta == 0 else result + graph.tensor(bias, wide, call.shape) * graph.tensor(beta, wide)


@lowers("addmm.default baddbmm.default addmv")
def add_matmul(call: Call, bias: Term, lhs: Term, rhs: Term, beta: Operand = 1, alpha: Operand = 1) -> Term:
    return _with_bias(call, matmul(call, lhs, rhs), bias, beta, alpha)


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
