"""Evaluate what is constant, and drop views and copies that change nothing.

    %two = elem.constant 2.0 : f32[]
    %wide = graph.broadcast %two dims [] : f32[4]     =>     %four = elem.constant 4.0 : f32[4]
    %four = elem.mul %wide, %wide

Every rule is exact, for NaN, infinity and signed zero too: `x * 1` folds, `x + 0.0` and `x * 0` don't.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from toroid.dialects import elem, graph, loop
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.index import Ranges
from toroid.passes.rewriting import insert_before, replace_results

Rule = Callable[[Operation], Operation | SSAValue | None]
"""Gives a new op, or an existing value, to stand for an op's one result."""

_REARRANGEMENTS = (graph.BroadcastOp, graph.ReshapeOp, graph.TransposeOp, graph.SliceOp, graph.CopyOp)


@dataclass(frozen=True)
class Fold(ModulePass):
    """Fold constants, and views and copies that change nothing."""

    name = "fold"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for each in Entry(op).block.ops:
            current: Operation | None = each
            while isinstance(current, graph.GraphOp | elem.ApplyOp) and len(current.results) == 1:
                current = _fold(current)


def _fold(op: Operation) -> Operation | None:
    """Apply the first rule that fires. Returns the new op, which may fold further."""
    result = op.results[0]
    for rule in _RULES:
        folded = rule(op)
        if isinstance(folded, Operation):
            insert_before(op, folded)
            replace_results(op, folded.results)
            return folded
        if folded is not None and _may_stand_for(folded, result):
            if folded.type != result.type and not graph.layout_is_free(result):
                folded = Rewriter.replace_value_with_new_type(folded, result.type)
            replace_results(op, [folded])
            return None
    return None


def _may_stand_for(value: SSAValue, result: SSAValue) -> bool:
    """Strides and shared memory that are seen from outside must stay as they are."""
    if graph.layout_is_free(result) or (graph.layout_is_free(value) and not isinstance(value.owner, loop.NestOp)):
        return True
    return value.type == result.type and not graph.is_aliased(result) and not graph.is_aliased(value)


def _always_fits(op: Operation) -> bool:
    """Whether no check of sizes would be lost with this op."""
    return isinstance(op, graph.GraphOp) and all(map(Ranges().proves, op.requirements()))


def constant_function(op: Operation) -> Operation | None:
    value = elem.folded(op.FUNCTION.name, op.operands, dtype_of(op.result)) if isinstance(op, elem.ApplyOp) else None
    return None if value is None else elem.ConstantOp.of(value, op.results[0].type)


def rearranged_constant(op: Operation) -> Operation | None:
    value = elem.constant_of(op.operands[0]) if isinstance(op, _REARRANGEMENTS) else None
    return None if value is None or not _always_fits(op) else elem.ConstantOp.of(value, op.results[0].type)


def neutral_operand(op: Operation) -> SSAValue | None:
    """x * 1, x / 1, x - 0, x + -0.0, a cast to the same type, and a select on a constant."""
    if not isinstance(op, elem.ApplyOp):
        return None
    name, first, last = op.FUNCTION.name, op.operands[0], op.operands[-1]
    if name in ("cast", "bitcast") and dtype_of(first) is dtype_of(op.result):
        return first
    if name == "select" and (condition := elem.constant_of(first)) is not None:
        return op.operands[1] if condition else last
    neutral = {"mul": 1.0, "div": 1.0, "sub": 0.0, "add": -0.0}.get(name)
    for kept, other in [(first, last), (last, first)][: 1 + (name in ("mul", "add"))]:
        value = elem.constant_of(other)
        if value is None or neutral is None or value != neutral:
            continue
        if not isinstance(value, float) or math.copysign(1, value) == math.copysign(1, neutral):
            return kept
    return None


def identity_view(op: Operation) -> SSAValue | None:
    if not isinstance(op, (*_REARRANGEMENTS, graph.PadOp, graph.ConcatOp)):
        return None
    source = op.operands[0]
    if len(op.operands) > 1 or layout_of(source).shape != op.layout.shape:
        return None
    match op:
        case graph.BroadcastOp() | graph.TransposeOp():
            unchanged = op.dims.data == tuple(range(len(op.dims.data)))
        case graph.SliceOp():
            unchanged = all(start == 0 for start in op.start.data) and all(step == 1 for step in op.step.data)
        case graph.PadOp():
            unchanged = all(low == 0 for low in op.low.data)
        case _:
            unchanged = True
    return source if unchanged else None


def composed_views(op: Operation) -> Operation | None:
    """Two reshapes are one, and so are two transposes."""
    inner = op.operands[0].owner if op.operands else None
    if isinstance(op, graph.ReshapeOp) and isinstance(inner, graph.ReshapeOp) and _always_fits(inner):
        return graph.ReshapeOp.make([inner.input], op.result_types)
    if isinstance(op, graph.TransposeOp) and isinstance(inner, graph.TransposeOp):
        dims = tuple(inner.dims.data[dim] for dim in op.dims.data)
        return graph.TransposeOp.make([inner.input], op.result_types, dims=dims)
    return None


_RULES: tuple[Rule, ...] = (constant_function, rearranged_constant, neutral_operand, identity_view, composed_views)
