"""Bounds on integers that come from data, as far as a modulo or a clamp sets them."""

from __future__ import annotations

from xdsl.ir import OpResult, SSAValue

from toroid.dialects import elem, loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import dtype_of
from toroid.dialects.index import ZERO, Expr, Ranges, maximum, minimum

Bounds = tuple[Expr | None, Expr | None]
"""The least and the greatest value, in sizes alone. None is unknown."""

_DEEPEST = 8


def lies_within(value: SSAValue, extent: Expr) -> bool:
    """Whether `0 <= value < extent` follows from the value's own nest."""
    low, high = bounds(value, through_loads=False)
    return low is not None and high is not None and Ranges().proves(low) and Ranges().proves(extent - 1 - high)


def bounds(value: SSAValue, *, through_loads: bool, depth: int = 0) -> Bounds:
    op, dtype = value.owner, dtype_of(value)
    if dtype.kind not in "iu" or depth > _DEEPEST:
        return None, None

    def inner(operand: SSAValue) -> Bounds:
        return bounds(operand, through_loads=through_loads, depth=depth + 1)

    if isinstance(op, elem.ConstantOp):
        return Expr.of(int(op.value)), Expr.of(int(op.value))
    if isinstance(op, loop.ValueOp):
        axes = loop.names_bound_around(op)
        return (op.index.data, op.index.data) if op.index.data.names.isdisjoint(axes) else (None, None)
    if isinstance(op, loop.LoadOp) and through_loads and isinstance(tensor := op.source, OpResult):
        store = tensor.op.store_of(tensor.index) if isinstance(tensor.op, loop.NestOp) else None
        return (None, None) if store is None else inner(store.value)
    if not isinstance(op, elem.ApplyOp):
        return None, None
    if op.FUNCTION.name == "cast" and dtype is DType.I64 and dtype_of(op.operands[0]) is not DType.U64:
        return inner(op.operands[0])
    if op.FUNCTION.name == "mod":
        least, most = inner(op.operands[1])
        if least is not None and most is not None and Ranges().proves(least):  # a zero divisor fails its own check
            return ZERO, most - 1
    if op.FUNCTION.name in ("min", "max"):
        (a, b), (c, d) = map(inner, op.operands)
        if op.FUNCTION.name == "min":
            return (None if a is None or c is None else minimum(a, c)), (d if b is None else b)
        return (c if a is None else a), (None if b is None or d is None else maximum(b, d))
    return None, None
