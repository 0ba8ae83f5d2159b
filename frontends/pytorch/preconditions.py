"""Checks that eager makes of a tensor's elements, and that the operator's decomposition or lowering leaves out."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from toroid.dialects.core.dtypes import DType
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, rank_of, shape_of

Precondition = Callable[[GraphBuilder, Term], Term]
"""Gives where an argument's elements are acceptable."""


def _is_probability(graph: GraphBuilder, x: Term) -> Term:
    return (x >= 0) & (x <= 1)


def _is_not_negative(graph: GraphBuilder, x: Term) -> Term:
    return x >= 0


def _is_order_of_its_rows(graph: GraphBuilder, x: Term) -> Term:
    """All or nothing, since a search reads only some of them."""
    inside = (x >= 0) & (x < graph.tensor(shape_of(x)[-1], DType.I64))
    return graph.reduce(inside, "min", range(rank_of(x)))[0]


PRECONDITIONS: Mapping[str, Mapping[int | str, Precondition]] = {
    "aten.bernoulli.default": {0: _is_probability},
    "aten.bernoulli.Tensor": {1: _is_probability},
    "aten.binary_cross_entropy.default": {0: _is_probability, 1: _is_probability},
    "aten.max_unpool2d.default": {1: _is_not_negative},
    "aten.max_unpool3d.default": {1: _is_not_negative},
    "aten.searchsorted.Tensor": {"sorter": _is_order_of_its_rows},
    "aten.searchsorted.Scalar": {"sorter": _is_order_of_its_rows},
}
"""By the argument's position or keyword."""
