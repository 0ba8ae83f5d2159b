"""Run a graph module on intervals, to bound every result that a right compilation of it can give."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from toroid.backends.interpreter.graph import positions, run_graph_op
from toroid.backends.runtime.arrays import NUMPY
from toroid.backends.runtime.literals import literal_array
from toroid.backends.runtime.results import delivered
from toroid.dialects import elem, graph
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.tools.fuzz.intervals import Interval, applied
from toroid.tools.fuzz.sums import combined, contracted


def bounds_of(module: ModuleOp, arguments: Sequence[Any], slack: int = 0) -> list[Interval]:
    """For each result, and then for each argument as it is afterwards. The module's sizes must be fixed.

    `slack` is a further error for each step of float arithmetic, in units in the last place. It makes room for an
    implementation that orders its formulas in another way.
    """
    entry = Entry(module)
    values = {value: Interval.exactly(array) for value, array in zip(entry.block.args, arguments, strict=True)}
    known: dict[SSAValue, Interval] = dict(values.items())
    with np.errstate(all="ignore"):
        for op in entry.block.ops:
            if op is not entry.returns and not isinstance(op, graph.AliasOp):
                known.update(zip(op.results, _run(op, [known[x] for x in op.operands], slack), strict=True))

    def outcome(part: int) -> list[Any]:
        def stored(value: SSAValue) -> Any:
            layout = layout_of(value)
            return NUMPY.laid_out(known[value].parts[part], layout.dtype, *layout.evaluate({}))

        given = [stored(value) for value in entry.block.args]
        return [*delivered(entry, NUMPY, given, {}, stored), *given]

    return [Interval(*parts) for parts in zip(*map(outcome, range(3)), strict=True)]


def _run(op: Operation, operands: list[Interval], slack: int) -> list[Interval]:
    dtype, shape = dtype_of(op.results[0]), layout_of(op.results[0]).evaluate({})[0]
    match op:
        case graph.LiteralOp():
            return [Interval.exactly(literal_array(op))]
        case graph.BarrierOp():
            return operands
        case elem.ApplyOp():
            return [applied(op.FUNCTION.name, operands, dtype, slack).map(lambda part: np.broadcast_to(part, shape))]
        case graph.MatmulOp():
            return [contracted(operands[0], operands[1], dtype)]
        case graph.ReduceOp():
            return _reduced(op, operands[0])
        case graph.ScanOp():
            return [combined(op.kind.data, operands, lambda f, x: f.accumulate(x[0], op.dim.data, x[0].dtype), dtype)]
        case graph.ScatterOp():
            return [_scattered(op, operands)]
        case graph.GatherOp():
            indices, unsure = _indices(operands[1:])
            return [_moved(op, [operands[0], *indices]).unknown_where(unsure)]
        case graph.BucketizeOp():
            return [_moved(op, operands).unknown_where(~operands[0].is_exact | ~operands[1].is_exact.all())]
    return [_moved(op, operands)]  # sorting is monotone too


def _moved(op: Operation, operands: Sequence[Interval]) -> Interval:
    if all(x.low is x.high is x.witness for x in operands):
        return Interval.exactly(run_graph_op(op, [x.low for x in operands], {})[0])
    return Interval(*(run_graph_op(op, [x.parts[part] for x in operands], {})[0] for part in range(3)))


def _indices(indices: Sequence[Interval]) -> tuple[list[Interval], Any]:
    """With zero for those that are not known, and where those are."""
    unsure = np.logical_or.reduce([~index.is_exact for index in indices])
    return [Interval.exactly(np.where(index.is_exact, index.low, 0)) for index in indices], unsure


def _reduced(op: graph.ReduceOp, operand: Interval) -> list[Interval]:
    kind, dims = op.kind.data.removeprefix("arg"), op.dims.data
    value = combined(kind, [operand], lambda f, x: f.reduce(x[0], dims, x[0].dtype), operand.dtype)
    if not op.reduction.locates:
        return [value]
    position = Interval.exactly(run_graph_op(op, [operand.low], {})[1])
    anywhere = Interval.around([np.int64(0), np.int64(operand.low.shape[dims[0]] - 1)])
    return [value, position.unless(~operand.is_exact.all(dims), anywhere)]


def _scattered(op: graph.ScatterOp, operands: list[Interval]) -> Interval:
    (base, updates), (indices, unsure) = operands[:2], _indices(operands[2:])
    domain = updates.low.shape
    places = positions(op, op.dims.data, [index.low for index in indices], domain, base.low.shape)

    def combine(function: np.ufunc, arrays: list[Any]) -> Any:
        result = np.array(arrays[0])
        function.at(result, tuple(np.broadcast_to(place, domain) for place in places), arrays[1])
        return result

    if op.kind.data == "set":
        result = _moved(op, [base, updates, *indices])
    else:
        result = combined(op.kind.data, [base, updates], combine, base.dtype)
    return result.unknown_where(np.broadcast_to(np.any(unsure), base.low.shape))
