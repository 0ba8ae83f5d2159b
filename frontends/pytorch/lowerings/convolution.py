"""Convolutions and their gradients, as matrix products of the weights and the input's windows.

On a GPU they are left to cuDNN.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from toroid.dialects.elementwise.term import Term
from toroid.dialects.index import ONE, Expr, product
from toroid.dialects.types import Shape, layout_of
from toroid.frontends.pytorch.builder import GraphBuilder, Unsupported, shape_of
from toroid.frontends.pytorch.lowerings.call import Call, Registry, fixed

lowers = Registry()

_SHORTEST_LINE = 12
"""A line of output this long is a product by itself, whose operand is contiguous. Shorter ones are joined."""


@dataclass(frozen=True)
class _Geometry:
    graph: GraphBuilder
    stride: list[int]
    padding: list[Expr]
    dilation: list[int]
    groups: int

    @staticmethod
    def of(call: Call, x: Term, weight: Term, stride: Any, padding: Any, dilation: Any, groups: Any) -> _Geometry:
        if call.graph.on_gpu or 0 in (layout_of(x.value).count, layout_of(weight.value).count):
            raise Unsupported("a convolution on a GPU, or of nothing")
        rank = len(shape_of(x)) - 2
        steps, margins, gaps = (list(each) * (rank // len(each)) for each in (stride, padding, dilation))
        return _Geometry(call.graph, [*map(fixed, steps)], [*map(Expr.of, margins)], [*map(fixed, gaps)], fixed(groups))

    def windows(self, x: Term, kernel: Shape, places: Shape) -> Term:
        """`[batch, group, channel, *kernel, *places]`"""
        graph, (batch, channels, *_), rank = self.graph, shape_of(x), len(kernel)
        steps = zip(places, self.stride, kernel, self.dilation, strict=True)
        reach = [(count - 1) * stride + (width - 1) * gap + 1 for count, stride, width, gap in steps]
        padded = graph.pad(x, [0, 0, *self.padding], (batch, channels, *reach), 0)
        taps = graph.window(padded, range(2, 2 + rank), self.stride, self.dilation, (batch, channels, *places, *kernel))
        taps = graph.transpose(taps, [0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank)])
        return graph.reshape(taps, (batch, self.groups, channels // self.groups, *kernel, *places))

    def forward(self, x: Term, weight: Term, places: Shape) -> Term:
        graph, groups, batch = self.graph, self.groups, shape_of(x)[0]
        outputs, inputs, *kernel = shape_of(weight)
        taps, depth = self.windows(x, tuple(kernel), places), product([inputs, *kernel])
        if outputs == groups:  # no product of matrices: each output has one filter
            filters = graph.reshape(weight, (groups, inputs, *kernel, *[ONE] * len(places)))
            terms = taps.cast(x.dtype.widened) * filters.cast(x.dtype.widened)
            return graph.reduce(terms, "add", range(2, 3 + len(kernel)))[0]
        joined = places[-1].evaluate(graph.hints) < _SHORTEST_LINE or (depth == inputs and max(self.stride) == 1)
        lines, length = (ONE, product(places)) if joined else (product(places[:-1]), places[-1])
        columns = graph.transpose(graph.reshape(taps, (batch, groups, depth, lines, length)), [0, 1, 3, 2, 4])
        rows = graph.reshape(weight, (groups, 1, outputs // groups, depth))
        result = graph.matmul(graph.expand(rows, (batch, Expr.of(groups), lines, outputs // groups, depth)), columns)
        return graph.reshape(graph.transpose(result, [0, 1, 3, 2, 4]), (batch, outputs, *places))

    def transposed(self, x: Term, weight: Term, places: Shape) -> Term:
        """An ordinary convolution, of the input spread out with zeros, by the mirrored weights."""
        graph, (inputs, outputs, *kernel) = self.graph, shape_of(weight)
        for dim, stride in enumerate(self.stride, 2):
            x = graph.spread(x, dim, stride)
        for dim, width in enumerate(kernel, 2):
            weight = graph.slice(weight, dim, width - 1, width, -1)
        weight = graph.swap(graph.reshape(weight, (self.groups, inputs // self.groups, outputs, *kernel)), 1, 2)
        weight = graph.reshape(weight, (outputs * self.groups, inputs // self.groups, *kernel))
        margins = [(n - 1) * gap - low for n, gap, low in zip(kernel, self.dilation, self.padding, strict=True)]
        return replace(self, stride=[1] * len(kernel), padding=margins).forward(x, weight, places)

    def weight_gradient(self, x: Term, gradient: Term, shape: Shape) -> Term:
        graph, (batch, outputs, *places), depth = self.graph, shape_of(gradient), product(shape[1:])
        taps = graph.reshape(self.windows(x, shape[2:], tuple(places)), (batch, self.groups, depth, product(places)))
        rows = graph.reshape(gradient, (batch, self.groups, outputs // self.groups, product(places)))
        return graph.reshape(graph.reduce(graph.matmul(rows, graph.swap(taps, 2, 3)), "add", [0])[0], shape)


@lowers("convolution _convolution")
def convolution(
    call: Call,
    x: Term,
    weight: Term,
    bias: Term | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
    *library_options: Any,
) -> Term:
    geometry = _Geometry.of(call, x, weight, stride, padding, dilation, groups)
    if x.dtype is not weight.dtype:
        raise Unsupported("weights of another type than the input")
    result = (geometry.transposed if transposed else geometry.forward)(x, weight, call.shape[2:])
    return result if bias is None else result + call.graph.broadcast(bias.cast(result.dtype), [1], call.shape)


@lowers("convolution_backward")
def convolution_backward(
    call: Call,
    gradient: Term,
    x: Term,
    weight: Term,
    bias_sizes: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
    wanted: Sequence[bool],
) -> list[Term]:
    """What is not wanted is dead code."""
    geometry, wide = _Geometry.of(call, x, weight, stride, padding, dilation, groups), gradient.dtype.widened
    return [
        (geometry.forward if transposed else geometry.transposed)(gradient, weight, shape_of(x)[2:]),
        geometry.weight_gradient(*((gradient, x) if transposed else (x, gradient)), shape_of(weight)),
        call.graph.reduce(gradient.cast(wide), "add", [0, *range(2, len(shape_of(x)))])[0],
    ]
