"""An operand of a contraction, in another type that holds its values."""

from __future__ import annotations

from toroid.dialects import elem
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import dtype_of
from toroid.passes.steps import tree
from toroid.passes.steps.tree import Body


def narrowest(operand: Body) -> Body:
    """Without the casts at its end that only widen."""
    match operand.nodes:
        case [*rest, tree.Leaf(op=elem.ApplyOp() as op) as last] if op.FUNCTION.name == "cast":
            if last.results == operand.yields and dtype_of(op.result).holds(dtype_of(last.operands[0])):
                return narrowest(Body(tuple(rest), last.operands))
    return operand


def narrowest_dtype(operand: Body) -> DType:
    return dtype_of(narrowest(operand).yields[0])


def in_dtype(operand: Body, dtype: DType) -> Body:
    narrow, result = narrowest(operand), (tree.new_scalar(dtype),)
    cast = tree.Formula(results=result, operands=narrow.yields, compute=lambda terms: [terms[0].cast(dtype)])
    return narrow if dtype_of(narrow.yields[0]) is dtype else Body((*narrow.nodes, cast), result)
