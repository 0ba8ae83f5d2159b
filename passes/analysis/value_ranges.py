"""Bounds on integers that come from data, as far as a modulo, a clamp, a mask or a shift sets them."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import OpResult, SSAValue

from toroid.dialects import elem, loop
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.op import yielded
from toroid.dialects.core.types import dtype_of
from toroid.dialects.index import ZERO, Expr, Ranges, maximum, minimum

Bounds = tuple[Expr | None, Expr | None]
"""The least and the greatest value, in sizes alone. None is unknown."""
Span = tuple[int, int]

_DEEPEST = 8
_DEEPEST_SPAN = 48


def lies_within(value: SSAValue, extent: Expr) -> bool:
    """Whether `0 <= value < extent` follows from the value's own nest."""
    if (span := IntegerSpans().of(value)) is not None and span[0] >= 0 and Ranges().proves(extent - 1 - span[1]):
        return True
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


class IntegerSpans:
    """The least and the greatest of values that are certainly integers, in whatever type. A zero is never -0.0."""

    def __init__(self) -> None:
        self._known: dict[SSAValue, Span | None] = {}

    def of(self, value: SSAValue, depth: int = 0) -> Span | None:
        if value not in self._known:
            dtype, span = dtype_of(value), self._computed(value, depth + 1) if depth < _DEEPEST_SPAN else None
            # Every float of two bytes or more has these integers.
            low, high = (-256, 256) if dtype.is_float else (int(dtype.lowest), int(dtype.highest))
            fits = span is not None and low <= span[0] and span[1] <= high and (dtype.size > 1 or not dtype.is_float)
            self._known[value] = span if fits else None if dtype.is_float else (low, high)
        return self._known[value]

    def _computed(self, value: SSAValue, depth: int) -> Span | None:
        """As if nothing wrapped or rounded."""
        if isinstance(op := value.owner, elem.ConstantOp):
            is_whole = float(op.value).is_integer() and repr(op.value) != "-0.0"
            return (int(op.value), int(op.value)) if is_whole else None
        if isinstance(op, loop.IfOp):
            at = op.results.index(value)
            return self._either([yielded(region.block)[at] for region in op.regions], depth)
        if not isinstance(op, elem.ApplyOp):
            return None
        match op.FUNCTION.name, [self.of(operand, depth) for operand in op.operands]:
            case "lt", [(a, _), (_, d)] if a >= d:
                return 0, 0
            case "select", [(0, 0), _, otherwise]:
                return otherwise
            case "select", _:
                return self._either(op.operands[1:], depth)
            case "cast", [span]:
                return span
            case "add", [(a, b), (c, d)]:
                return a + c, b + d
            case "sub", [(a, b), (c, d)]:
                return a - d, b - c
            case "and", [(a, b), (c, d)] if a >= 0 or c >= 0:
                return 0, min(high for low, high in [(a, b), (c, d)] if low >= 0)
            case "shr", [(a, b), (c, d)] if 0 <= c == d < 8 * dtype_of(value).size:
                return a >> c, b >> c
            case "mod", [_, (c, d)] if c > 0 and not dtype_of(value).is_float:
                return 0, d - 1
        return None

    def _either(self, values: Sequence[SSAValue], depth: int) -> Span | None:
        spans = [span for value in values if (span := self.of(value, depth)) is not None]
        return (min(low for low, _ in spans), max(high for _, high in spans)) if len(spans) == len(values) else None
