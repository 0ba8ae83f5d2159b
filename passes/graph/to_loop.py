"""Turn each graph op into a loop nest of its own.

                                                   %y = loop.nest (i < 8, j < 4) into (%out : f32[8, 4]) {
    %y = graph.transpose %x dims [1, 0]     =>       %a = loop.load %x[j, i]
                                                     loop.store %a, %out[i, j]
                                                   }

Conditions on sizes that can't be proved become a `host.require`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import elem, graph, host, loop
from toroid.dialects.entry import Entry
from toroid.dialects.fields import Axis
from toroid.dialects.graph import shape_of
from toroid.dialects.index import ZERO, Expr, Ranges
from toroid.dialects.types import Layout, dtype_of, layout_of
from toroid.passes.builder import Values
from toroid.passes.loop.analysis import delinearised
from toroid.passes.loop.builder import Index, NestBuilder
from toroid.passes.rewriting import insert_before, replace


@dataclass(frozen=True)
class GraphToLoop(ModulePass):
    """Lower each graph op to a loop nest."""

    name = "graph-to-loop"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry, ranges = Entry(op), Ranges()
        required: set[Expr] = set()
        for each in entry.block.ops:
            if not isinstance(each, graph.GraphOp | elem.ApplyOp | elem.ConstantOp):
                continue
            if unproved := [c for c in graph.requirements_of(each) if c not in required and not ranges.proves(c)]:
                insert_before(each, host.RequireOp.make(conditions=tuple(dict.fromkeys(unproved))))
                required.update(unproved)
            replace(each, _lower(each, entry))


def _index(shape: Iterable[Expr], axes: Iterable[Axis]) -> list[Expr]:
    """A dimension of size one has no axis."""
    names = (axis.name for axis in axes)
    return [ZERO if size == 1 else Expr.of(next(names)) for size in shape]


def _lower(op: Operation, entry: Entry) -> loop.NestOp:
    layout = layout_of(op.results[0])
    shape = list(layout.shape)
    if isinstance(op, graph.ScanOp):
        del shape[op.dim.data]
    builder = NestBuilder(entry.sizes, op.result_types, (size for size in shape if size != 1))
    builder.location = op.location
    index = _index(shape, builder.axes)
    if layout.count == 0:
        pass
    elif isinstance(op, graph.ScanOp):
        _scan(builder, op, index)
    else:
        values = _reduce(builder, op, index) if isinstance(op, graph.ReduceOp) else [_element(builder, op, index)]
        for value, output in zip(values, builder.outputs, strict=True):
            builder.store(builder.cast(value, dtype_of(output)), output, index)
    return builder.finish()


def _element(builder: NestBuilder, op: Operation, index: Index) -> SSAValue:
    """The element of an op's result at `index`."""
    dtype = dtype_of(op.results[0])
    match op:
        case elem.ConstantOp():
            return builder.constant(op.value, dtype)
        case elem.ApplyOp():
            operands = [builder.load(operand, index) for operand in op.operands]
            if op.FUNCTION.divides and not dtype.is_float:
                builder.check_divisor(operands[-1])
            return builder.apply(op.FUNCTION.name, operands, dtype)
        case graph.IotaOp():
            return builder.value(index[op.dim.data])
        case graph.SizeOp():
            return builder.value(op.value.data)
        case graph.PadOp():
            source = [i - low for i, low in zip(index, op.low.data, strict=True)]
            inside = [c for i, size in zip(source, shape_of(op.input), strict=True) for c in (i, size - 1 - i)]
            if layout_of(op.input).count == 0:
                return builder.constant(op.value.value, dtype)
            return builder.branch(
                inside, lambda: [builder.load(op.input, source)], lambda: [builder.constant(op.value.value, dtype)]
            )[0]
        case graph.ConcatOp():
            parts = [part for part in op.operands if layout_of(part).count != 0]
            return _concatenated(builder, parts, op.dim.data, index)[0]
        case graph.GatherOp():
            positions = iter(op.indices)
            source = [
                index[dim] if dim != -1 else builder.bind_index(builder.load(next(positions), index), size)
                for dim, size in zip(op.dims.data, shape_of(op.input), strict=True)
            ]
            return builder.load(op.input, source)
        case graph.MatmulOp():
            return _matmul(builder, op, index)
    return builder.load(op.operands[0], _view_source(op, index))


def _view_source(op: Operation, index: Index) -> Index:
    """Maps an index of a view to the index of its input."""
    shape = shape_of(op.operands[0])
    match op:
        case graph.BroadcastOp():
            return [ZERO if size == 1 else index[dim] for size, dim in zip(shape, op.dims.data, strict=True)]
        case graph.TransposeOp():
            return [index[op.dims.data.index(dim)] for dim in range(len(shape))]
        case graph.SliceOp():
            return [start + step * i for start, step, i in zip(op.start.data, op.step.data, index, strict=True)]
        case graph.ReshapeOp() if layout_of(op.input).count == 0:
            return [ZERO] * len(shape)  # the result is required to be empty too
        case graph.ReshapeOp():
            return delinearised(Layout.of(op.layout.dtype, op.layout.shape).offset(index), shape)
        case graph.WindowOp():
            source = list(index[: len(shape)])
            for dim, step, gap, within in zip(
                op.dims.data, op.step.data, op.dilation.data, index[len(shape) :], strict=True
            ):
                source[dim] = source[dim] * step + within * gap
            return source
    assert isinstance(op, graph.CopyOp), op.name
    return index


def _concatenated(builder: NestBuilder, parts: Sequence[SSAValue], dim: int, index: Index) -> Values:
    """A binary search for the part that holds `index`."""
    if len(parts) == 1:
        return [builder.load(parts[0], index)]
    left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    border = sum((shape_of(part)[dim] for part in left), ZERO)
    shifted = [i - border if d == dim else i for d, i in enumerate(index)]
    return builder.branch(
        [border - 1 - index[dim]],
        lambda: _concatenated(builder, left, dim, index),
        lambda: _concatenated(builder, right, dim, shifted),
    )


def _load_widened(builder: NestBuilder, tensor: SSAValue, index: Index) -> SSAValue:
    return builder.cast(builder.load(tensor, index), dtype_of(tensor).widened)


def _reduce(builder: NestBuilder, op: graph.ReduceOp, index: Index) -> Values:
    shape, dims, dtype = shape_of(op.input), sorted(op.dims.data), dtype_of(op.input)
    if any(shape[dim] == 0 for dim in dims):
        identities = zip(op.reduction.identities(dtype), op.results, strict=True)
        return [builder.constant(identity, dtype_of(result)) for identity, result in identities]
    axes = builder.new_axes(shape[dim] for dim in dims if shape[dim] != 1)
    source = list(index)
    for dim, position in zip(dims, _index((shape[dim] for dim in dims), axes), strict=True):
        source.insert(dim, position)
    if not axes:
        return [builder.load(op.input, source), builder.value(ZERO)][: len(op.results)]
    return builder.loop(axes, [op.kind.data], lambda: [_load_widened(builder, op.input, source)])


def _scan(builder: NestBuilder, op: graph.ScanOp, index: Index) -> None:
    dim = op.dim.data
    axes = builder.new_axes([op.layout.shape[dim]])
    whole = [*index[:dim], Expr.of(axes[0].name), *index[dim:]]

    def body() -> Values:
        total = builder.scan(op.kind.data, _load_widened(builder, op.input, whole))
        builder.store(builder.cast(total, op.layout.dtype), builder.outputs[0], whole)
        return ()

    builder.loop(axes, (), body)


def _matmul(builder: NestBuilder, op: graph.MatmulOp, index: Index) -> SSAValue:
    *batch, row, column = index
    (axis,) = builder.new_axes([shape_of(op.lhs)[-1]])
    if axis.extent == 0:
        return builder.constant(0, op.layout.dtype)
    k = Expr.of(axis.name)
    return builder.contract(
        axis,
        [row],
        [column],
        lambda: [_load_widened(builder, op.lhs, [*batch, row, k])],
        lambda: [_load_widened(builder, op.rhs, [*batch, k, column])],
    )
