"""Attention and its gradients, as matrix products around a softmax."""

from __future__ import annotations

import math
from dataclasses import dataclass

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import layout_of
from toroid.dialects.elem.term import Term
from toroid.dialects.graph import BroadcastOp, CopyOp, ReshapeOp
from toroid.dialects.graph.builder import GraphBuilder, Operand, Unsupported, shape_of
from toroid.frontends.pytorch.lowerings.call import Call, Registry

lowers = Registry()

_FEW_QUERIES = 4


def _weights(graph: GraphBuilder, shifted: Term, mask: Term | None) -> Term:
    """Subnormal weights are zero, as in eager. A mask of -100 makes many, and a CPU is slow to multiply them."""
    if mask is not None and shifted.dtype is DType.F32 and not graph.on_gpu:
        shifted = (shifted < -126 * math.log(2)).select(-math.inf, shifted)
    return shifted.apply("exp")


def _shared_heads(graph: GraphBuilder, x: Term) -> Term:
    """The heads before the program repeated each one for its group, as transformers does. Otherwise `x` itself."""
    op, (batch, _, *rest) = x.value.owner, shape_of(x)
    while isinstance(op, ReshapeOp | CopyOp):
        op = op.input.owner
    if not isinstance(op, BroadcastOp) or len(shape := op.layout.shape) != 5:
        return x
    given = dict(zip(op.dims.data, layout_of(op.input).shape, strict=True))
    is_repeated = [given.get(dim, 1) for dim in range(5)] == [batch, shape[1], 1, *rest] and [*shape[3:]] == rest
    return graph.reshape(graph.term(op.input), (batch, shape[1], *rest)) if is_repeated and shape[0] == batch else x


@dataclass(frozen=True)
class _Heads:
    """Several heads of the query may share one of the key and the value."""

    graph: GraphBuilder
    query: Term
    key: Term
    dropout: float
    scale: Operand | None

    def __post_init__(self) -> None:
        if self.dropout or layout_of(self.key.value).count == 0:
            raise Unsupported("attention with dropout, or with no keys")

    def repeated(self, x: Term) -> Term:
        (batch, groups, *rest), heads = shape_of(x), shape_of(self.query)[1]
        if groups != heads:
            x = self.graph.broadcast(x, (0, 1, 3, 4), (batch, groups, heads // groups, *rest))
        return self.graph.reshape(x, (batch, heads, *rest))

    def times(self, x: Term, shared: Term) -> Term:
        """Each head of `x` by that of its group. With few queries a group is one product, which reads `shared` once."""
        (batch, heads, rows, depth), (_, groups, _, columns) = shape_of(x), shape_of(shared)
        if groups == heads or not 0 < (rows.constant or 0) <= _FEW_QUERIES:
            return self.graph.matmul(x, self.repeated(shared))
        stacked = self.graph.reshape(x, (batch, groups, heads // groups * rows, depth))
        return self.graph.reshape(self.graph.matmul(stacked, shared), (batch, heads, rows, columns))

    def factors(self, weights: Term, other: Term) -> tuple[Term, Term]:
        """On a GPU the weights are rounded for the tensor cores, as PyTorch's kernels round them."""
        return (weights.cast(other.dtype), other) if self.graph.on_gpu else (weights, other.cast(weights.dtype))

    def summed(self, x: Term) -> Term:
        """The gradient of `repeated`."""
        (batch, heads, *rest), groups = shape_of(x), shape_of(self.key)[1]
        if groups == heads:
            return x
        return self.graph.reduce(self.graph.reshape(x, (batch, groups, heads // groups, *rest)), "add", [2])[0]

    def factor(self) -> Term:
        graph, wide = self.graph, self.query.dtype.widened
        if self.scale is None:
            return 1 / graph.tensor(shape_of(self.query)[3], wide).apply("sqrt")
        return graph.tensor(self.scale, wide)

    def scores(self, is_causal: bool, mask: Term | None) -> Term:
        graph = self.graph
        scores = self.times(self.query, graph.swap(self.key, 2, 3)) * self.factor()
        if mask is not None:
            scores += mask.cast(scores.dtype)
        if is_causal:
            scores = (graph.iota(shape_of(scores), 3) <= graph.iota(shape_of(scores), 2)).select(scores, -math.inf)
        return scores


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
    graph = call.graph
    key, value = _shared_heads(graph, key), _shared_heads(graph, value)
    heads = _Heads(graph, query, key, dropout_p, scale)
    scores = heads.scores(is_causal, attn_mask)
    # A row with every key masked gives zeros.
    (top,) = graph.reduce(scores, "max", [3], keep=True)
    top = top.apply("eq", -math.inf).select(0, top)
    weights = _weights(graph, scores - top, attn_mask)
    (total,) = graph.reduce(weights, "add", [3], keep=True)
    total = total.apply("eq", 0).select(1, total)
    output = heads.times(*heads.factors(weights, value)) * (1 / total)
    return [output, graph.reshape(top + total.apply("log"), call.results[1].shape)]


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    call: Call,
    gradient: Term,
    query: Term,
    key: Term,
    value: Term,
    output: Term,
    log_sum_exp: Term,
    dropout_p: float,
    is_causal: bool,
    attn_mask: Term | None = None,
    scale: Operand | None = None,
) -> list[Term]:
    graph, heads, wide = call.graph, _Heads(call.graph, query, key, dropout_p, scale), query.dtype.widened
    scores = heads.scores(is_causal, attn_mask)
    weights = _weights(graph, scores - graph.broadcast(log_sum_exp, range(3), shape_of(scores)), attn_mask)
    (along_output,) = graph.reduce(gradient.cast(wide) * output.cast(wide), "add", [3], keep=True)
    of_weights = graph.matmul(gradient, graph.swap(heads.repeated(value), 2, 3))
    of_scores = weights * (of_weights - along_output) * heads.factor()
    return [
        graph.matmul(*heads.factors(of_scores, heads.repeated(key))),
        heads.summed(graph.matmul(*heads.factors(graph.swap(of_scores, 2, 3), query))),
        heads.summed(graph.matmul(*heads.factors(graph.swap(weights, 2, 3), gradient))),
    ]
