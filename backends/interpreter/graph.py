"""The meaning of the `graph` and `elem` ops, on NumPy arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.ir import Operation

from toroid.backends.runtime.signature import Sizes, check_requirements
from toroid.dialects import elem, graph
from toroid.dialects.elementwise.functions import evaluate
from toroid.dialects.elementwise.reductions import REDUCTIONS
from toroid.dialects.errors import bounds_error, division_error
from toroid.dialects.op import Op
from toroid.dialects.types import dtype_of, layout_of


def run_graph_op(op: Operation, operands: Sequence[Any], sizes: Sizes) -> Sequence[Any]:
    assert isinstance(op, Op)
    check_requirements(op, graph.requirements_of(op), sizes)
    shape, _ = layout_of(op.results[0]).evaluate(sizes)
    if isinstance(op, graph.ReduceOp):
        return [part.reshape(shape) for part in op.reduction.reduce(operands[0], op.dims.data, dtype_of(op.input))]
    dtype = dtype_of(op.results[0]).numpy
    if 0 in shape:
        return [np.empty(shape, dtype)]
    return [np.broadcast_to(np.asarray(_value(op, operands, shape, sizes), dtype), shape)]


def _value(op: Operation, operands: Sequence[Any], shape: tuple[int, ...], sizes: Sizes) -> Any:
    dtype, index = dtype_of(op.results[0]), np.indices(shape, sparse=True)
    match op:
        case elem.ConstantOp():
            return op.value
        case elem.ApplyOp():
            if op.FUNCTION.divides and not dtype.is_float and not operands[-1].all():
                raise division_error(op)
            return evaluate(op.FUNCTION.name, operands, dtype)
        case graph.IotaOp():
            return index[op.dim.data]
        case graph.SizeOp():
            return op.value.data.evaluate(sizes)
        case graph.ConcatOp():
            return np.concatenate(operands, op.dim.data)
        case graph.MatmulOp():
            wide = np.float64 if dtype.is_float else dtype.numpy
            with np.errstate(all="ignore"):
                return (operands[0].astype(wide) @ operands[1].astype(wide)).astype(dtype.numpy)
    source = operands[0]
    match op:
        case graph.CopyOp():
            return source
        case graph.ReshapeOp():
            return source.reshape(shape)
        case graph.TransposeOp():
            return source.transpose(op.dims.data)
        case graph.BroadcastOp():
            ordered = source.transpose(np.argsort(op.dims.data).astype(int))
            return np.expand_dims(ordered, tuple(dim for dim in range(len(shape)) if dim not in op.dims.data))
        case graph.SliceOp():
            steps = zip(op.start.data, op.step.data, index, strict=True)
            return source[tuple(start.evaluate(sizes) + step.evaluate(sizes) * i for start, step, i in steps)]
        case graph.PadOp():
            # Every position outside the input reads one extra element at its end.
            extended = np.full([size + 1 for size in source.shape], dtype.convert(op.value.value), dtype.numpy)
            extended[tuple(map(slice, source.shape))] = source
            shifted = (i - low.evaluate(sizes) for i, low in zip(index, op.low.data, strict=True))
            return extended[tuple(np.clip(i, -1, size) for i, size in zip(shifted, source.shape, strict=True))]
        case graph.WindowOp():
            at = list(index[: source.ndim])
            for dim, step, gap, within in zip(
                op.dims.data, op.step.data, op.dilation.data, index[source.ndim :], strict=True
            ):
                at[dim] = at[dim] * step + within * gap
            return source[tuple(at)]
        case graph.GatherOp():
            given = iter(operands[1:])
            at = [next(given) if dim == -1 else index[dim] for dim in op.dims.data]
            if any(((i < 0) | (i >= size)).any() for i, size in zip(at, source.shape, strict=True)):
                raise bounds_error(op)
            return source[tuple(at)]
    assert isinstance(op, graph.ScanOp), op.name
    return REDUCTIONS[op.kind.data].scan(source, op.dim.data, dtype)
