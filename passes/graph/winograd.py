"""Take a frozen 3x3 convolution by Winograd's method, F(2x2, 3x3): 16 products for each square of results, not 36.

    %taps = graph.window %x : f32[n, h, w, c, 3, 3]          %v = sums of 4x4 squares of %x : f32[16, squares, c]
    %rows = views of %taps : f32[n*h*w, 9*c]          =>     %u = sums of the weights %f : f32[16, c, k]
    %y = graph.matmul %rows, %f : f32[n*h*w, k]              %y = sums of (graph.matmul %v, %u)

That keeps equality over the reals. Inputs are subtracted from each other, so an infinite one can give NaN.
`Choices.takes_winograd` weighs it. The formulas are those of Lavin and Gray, "Fast Algorithms for Convolutional Neural
Networks" (2015).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from toroid.dialects import graph
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.target import target_of
from toroid.dialects.core.types import dtype_of, layout_of
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, shape_of
from toroid.dialects.index import product
from toroid.passes.choices import MatmulShape
from toroid.passes.context import choices_of, remark
from toroid.passes.dce import erase_unused_tensors
from toroid.passes.rewriting import replace_results

Transform = Callable[[Sequence[Term]], list[Term]]
"""Along one side of a square."""

_CHANNELS_LAST = (0, 1, 2, 4, 5, 3)
"""The order of the windows' dimensions in the product."""


@dataclass(frozen=True)
class Winograd(ModulePass):
    """Take frozen 3x3 convolutions with fewer multiplications."""

    name = "winograd"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        entry = Entry(op)
        if not entry.is_frozen or target_of(op).batch_invariant:
            return
        for matmul in [each for each in entry.block.ops if isinstance(each, graph.MatmulOp)]:
            if (window := _window_of(matmul)) is None or not _is_frozen(matmul.rhs, entry):
                continue
            batch, height, width, channels, *_ = window.layout.shape
            squares, outputs = batch * height.ceildiv(2) * width.ceildiv(2), matmul.layout.shape[-1]
            shape = MatmulShape(16, entry.estimate(squares), entry.estimate(outputs), entry.estimate(channels), 4)
            if choices_of(ctx, op).takes_winograd(shape):
                remark(ctx, matmul, "taken by Winograd's method")
                replace_results(matmul, [_convolved(GraphBuilder.before(matmul, entry), window, matmul).value])
        erase_unused_tensors(entry.block)


def _window_of(matmul: graph.MatmulOp) -> graph.WindowOp | None:
    """The dense 3x3 windows that are the rows of the left operand, if all of them meet the same weights."""
    rows = _before_reshapes(matmul.lhs).owner
    if not isinstance(rows, graph.TransposeOp) or not isinstance(window := rows.input.owner, graph.WindowOp):
        return None
    shape, (*batch, terms, _) = window.layout.shape, graph.shape_of(_weights_of(matmul))
    is_dense = window.dims.data == (1, 2) and window.step.data == window.dilation.data == (1, 1)
    if (
        not is_dense
        or rows.dims.data != _CHANNELS_LAST
        or any(side != 3 for side in shape[4:])
        or terms != 9 * shape[3]
    ):
        return None
    is_plain = dtype_of(matmul.lhs) is dtype_of(matmul.rhs) is matmul.layout.dtype is DType.F32
    is_fixed = not any(size.names for size in (*shape[1:], *graph.shape_of(window.input)[1:]))
    return window if is_plain and is_fixed and product(batch) == 1 and graph.layout_is_free(matmul.result) else None


def _weights_of(matmul: graph.MatmulOp) -> SSAValue:
    """Before they are repeated for each image."""
    op, shape = matmul.rhs.owner, graph.shape_of(matmul.rhs)
    if isinstance(op, graph.BroadcastOp) and op.dims.data[-2:] == (len(shape) - 2, len(shape) - 1):
        return op.input if graph.shape_of(op.input)[-2:] == shape[-2:] else matmul.rhs
    return matmul.rhs


def _before_reshapes(value: SSAValue) -> SSAValue:
    """A transpose that moves only dimensions of size one counts as a reshape."""
    while isinstance(op := value.owner, graph.ReshapeOp | graph.TransposeOp):
        if isinstance(op, graph.TransposeOp):
            moved = [dim for dim in op.dims.data if layout_of(op.input).shape[dim] != 1]
            if moved != sorted(moved):
                break
        value = op.input
    return value


def _is_frozen(value: SSAValue, entry: Entry) -> bool:
    while isinstance(value.owner, graph.ViewOp):
        value = value.owner.operands[0]
    return value in entry.frozen or isinstance(value.owner, graph.LiteralOp)


def _of_inputs(d: Sequence[Term]) -> list[Term]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _of_weights(g: Sequence[Term]) -> list[Term]:
    return [g[0], (g[0] + g[2] + g[1]) * 0.5, (g[0] + g[2] - g[1]) * 0.5, g[2]]


def _of_products(m: Sequence[Term]) -> list[Term]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _convolved(builder: GraphBuilder, window: graph.WindowOp, matmul: graph.MatmulOp) -> Term:
    (batch, height, width, channels, *_), outputs = window.layout.shape, matmul.layout.shape[-1]
    down, across = height.ceildiv(2), width.ceildiv(2)

    def both_ways(transform: Transform, square: Term) -> list[list[Term]]:
        """The sides of the square are the first two dimensions."""
        side = shape_of(square)[0].offset
        lines = transform([builder.slice(square, 0, at, 1) for at in range(side)])
        cells = (transform([builder.slice(line, 1, at, 1) for at in range(side)]) for line in lines)
        return [[builder.reshape(cell, shape_of(square)[2:]) for cell in line] for line in cells]

    # An odd side gets one more row of results, which is dropped.
    x = builder.term(window.input)
    x = builder.pad(x, [0] * 4, (batch, 2 * down + 2, 2 * across + 2, channels), 0)
    lines = _of_inputs([builder.slice(x, 1, at, down, 2) for at in range(4)])
    inputs = [cell for line in lines for cell in _of_inputs([builder.slice(line, 2, at, across, 2) for at in range(4)])]
    weights = both_ways(_of_weights, builder.reshape(builder.term(_weights_of(matmul)), (3, 3, channels, outputs)))
    products = builder.matmul(
        builder.reshape(builder.stack(inputs, 0), (16, batch * down * across, channels)),
        builder.stored(builder.stack([cell for line in weights for cell in line], 0)),
    )
    results = both_ways(_of_products, builder.reshape(products, (4, 4, batch, down, across, outputs)))
    squares = builder.stack([builder.stack(line, 3) for line in results], 2)
    image = builder.reshape(squares, (batch, 2 * down, 2 * across, outputs))
    return builder.reshape(builder.slice(builder.slice(image, 1, 0, height), 2, 0, width), matmul.layout.shape)
