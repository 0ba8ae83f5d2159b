"""Matrix products, and attention as two of them around a softmax."""

from __future__ import annotations

import math

from toroid.dialects.elementwise.term import Term
from toroid.dialects.types import layout_of
from toroid.frontends.pytorch.builder import Operand, Unsupported, rank_of, replaced, shape_of
from toroid.frontends.pytorch.lowerings.call import Call, Registry

lowers = Registry()


@lowers("mm.default bmm.default mv dot")
def matmul(call: Call, lhs: Term, rhs: Term) -> Term:
    """Gives the sum before it is rounded to a narrow float."""
    graph = call.graph
    lhs = graph.reshape(lhs, (1, *shape_of(lhs))) if rank_of(lhs) == 1 else lhs
    rhs = graph.reshape(rhs, (*shape_of(rhs), 1)) if rank_of(rhs) == 1 else rhs
    return graph.reshape(graph.matmul(lhs, rhs), call.shape)


@lowers("addmm.default baddbmm.default addmv")
def add_matmul(call: Call, bias: Term, lhs: Term, rhs: Term, beta: Operand = 1, alpha: Operand = 1) -> Term:
    graph, wide = call.graph, call.dtype.widened
    result = matmul(call, lhs, rhs) * graph.tensor(alpha, wide)
    # A zero beta ignores the bias, even a NaN in it.
    return result if beta == 0 else result + graph.tensor(bias, wide, call.shape) * graph.tensor(beta, wide)


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    call: Call,
    query: Term,
    key: Term,
    value: Term,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Term | None = None,
    scale: Operand | None = None,
) -> list[Term]:
    """Gives the log-sum-exp that the backward operator expects, which the stock decomposition does not."""
    if dropout_p or layout_of(key.value).count == 0:
        raise Unsupported("attention with dropout, or with no keys")
    graph, wide = call.graph, call.dtype.widened
    batch, heads, _, width = shape_of(query)

    def for_each_head(x: Term) -> Term:
        _, groups, *rest = shape_of(x)
        if groups != heads:
            x = graph.broadcast(x, (0, 1, 3, 4), (batch, groups, heads // groups, *rest))
        return graph.reshape(x, replaced(shape_of(x)[:2], 1, heads, *rest))

    factor = 1 / graph.tensor(width, wide).apply("sqrt") if scale is None else graph.tensor(scale, wide)
    scores = graph.matmul(query, graph.swap(for_each_head(key), 2, 3)) * factor
    if attn_mask is not None:
        scores += attn_mask.cast(wide)
    if is_causal:
        scores = (graph.iota(shape_of(scores), 3) <= graph.iota(shape_of(scores), 2)).select(scores, -math.inf)
    # A row with every key masked gives zeros.
    (top,) = graph.reduce(scores, "max", [3], keep=True)
    top = top.apply("eq", -math.inf).select(0, top)
    weights = (scores - top).apply("exp")
    (total,) = graph.reduce(weights, "add", [3], keep=True)
    total = total.apply("eq", 0).select(1, total)
    output = graph.matmul(weights, for_each_head(value).cast(wide)) / total
    return [output, graph.reshape(top + total.apply("log"), call.results[1].shape)]
