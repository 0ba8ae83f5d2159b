"""Convolutions and their gradients, as matrix products of the input's windows and the weights.

The input is stored padded, with its channels last, so that a window is a few contiguous runs. The result has its
channels last too, and the passes keep that layout through whatever follows. Groups with few outputs would leave a
product's lanes idle, so they are plain sums. Their vectors run along the channels, or else along the width.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from xdsl.ir import BlockArgument

from toroid.dialects.core.types import Shape, layout_of
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, rank_of, replaced, shape_of
from toroid.dialects.index import ONE, Expr, product

_FEWEST_CHANNELS = 8
"""Fewer leave most lanes idle. Then a convolution is no product, or its vectors run along the width."""
_FEWEST_SUMMED = 16
"""For vectors that run along the channels that are summed, and whose lanes must be added at the end."""
_SMALL_IMAGE = 256
"""The places of smaller images are joined across the batch, so that the weights are read once for all."""
_MOST_PHASES = 8


@dataclass(frozen=True)
class Geometry:
    """Its methods take `[batch, channel, *places]` and `[output, input, *kernel]`. `padding` is the low margins."""

    graph: GraphBuilder
    stride: list[int]
    padding: list[Expr]
    dilation: list[int]
    groups: int

    def windows(self, x: Term, kernel: Shape, places: Shape, *, channels_last: bool = True, whole: bool = True) -> Term:
        """`[batch, *places, *kernel, channel]`. Unless it is stored `whole`, the padding may be fused."""
        graph, (batch, channels, *_), rank = self.graph, shape_of(x), len(kernel)
        steps = zip(places, self.stride, kernel, self.dilation, strict=True)
        reach = [(count - 1) * stride + (width - 1) * gap + 1 for count, stride, width, gap in steps]
        rereads = product(kernel) != 1 or any(margin != 0 for margin in self.padding)
        # Planes are padded later, so that the padding can be fused and stay in cache.
        x = graph.stored(x) if rereads and not channels_last and channels != 1 else x
        padded = graph.pad(_channels_last(graph, x), [0, *self.padding, 0], (batch, *reach, channels), 0)
        padded = graph.stored(padded) if rereads and channels_last and whole else padded
        taps = graph.window(padded, range(1, 1 + rank), self.stride, self.dilation, (batch, *places, channels, *kernel))
        return graph.transpose(taps, [*range(1 + rank), *range(2 + rank, 2 + 2 * rank), 1 + rank])

    def _rows(self, x: Term, kernel: Shape, places: Shape, images: Expr) -> Term:
        """`[image, group, place, tap]`, where a tap is a place in the kernel and a channel of the group."""
        graph, (batch, channels, *_) = self.graph, shape_of(x)
        count = product(places) * (batch if images == 1 else 1)
        shape = (images, count, product(kernel), self.groups, channels // self.groups)
        taps = graph.transpose(graph.reshape(self.windows(x, kernel, places), shape), [0, 3, 1, 2, 4])
        return graph.reshape(taps, (images, self.groups, count, shape[2] * shape[4]))

    def _is_direct(self, outputs: Expr) -> bool:
        """Whether each group has too few outputs to be the columns of a product."""
        return bool(outputs.evaluate(self.graph.hints) < _FEWEST_CHANNELS * self.groups)

    def _has_channels_last(self, x: Term, weight: Shape) -> bool:
        """For a direct convolution. A depthwise one does not repay transposing an argument that lies in rows."""
        outputs, inputs, width = (size.evaluate(self.graph.hints) for size in (*weight[:2], shape_of(x)[-1]))
        has_rows = (
            isinstance(x.value, BlockArgument) and layout_of(x.value).strides[-1] == 1 and width >= _FEWEST_CHANNELS
        )
        is_depthwise = inputs == 1 and outputs == self.groups >= _FEWEST_CHANNELS
        return bool(inputs >= _FEWEST_SUMMED or (is_depthwise and not has_rows))

    def _taps(self, x: Term, weight: Shape, places: Shape) -> Term:
        """`[batch, *places, output, *kernel, input]`, widened. The outputs of a group have the same taps."""
        graph, (outputs, inputs, *kernel), at = self.graph, weight, 1 + len(places)
        # A producer can write into the padding. An argument would be copied there, which is best done in cache.
        is_ready = isinstance(x.value, BlockArgument) and layout_of(x.value).strides[1] == 1
        taps = self.windows(
            x, tuple(kernel), places, channels_last=self._has_channels_last(x, weight), whole=not is_ready
        )
        taps = graph.reshape(taps, (*shape_of(taps)[:-1], self.groups, inputs))
        taps = _moved(graph, taps, rank_of(taps) - 2, at)
        apart = replaced(shape_of(taps), at, self.groups, outputs // self.groups)
        taps = graph.broadcast(taps, [dim for dim in range(len(apart)) if dim != at + 1], apart)
        return graph.reshape(taps, (*apart[:at], outputs, *kernel, inputs)).cast(x.dtype.widened)

    def _direct(self, x: Term, weight: Term, places: Shape) -> Term:
        graph, shape, at = self.graph, shape_of(weight), 1 + len(places)
        filters, taps = _channels_last(graph, weight).cast(x.dtype.widened), self._taps(x, shape, places)
        if not self._has_channels_last(x, shape):
            return graph.reduce(_moved(graph, taps * filters, at, 1), "add", range(at + 1, rank_of(taps)))[0]
        if shape[1] == 1:
            filters = _moved(graph, graph.stored(_moved(graph, filters, 0, at)), at, 0)
        terms = taps * (filters if shape[1] == 1 else graph.stored(filters))
        return _channels_first(graph, graph.reduce(terms, "add", range(at + 1, rank_of(taps)))[0])

    def forward(self, x: Term, weight: Term, places: Shape) -> Term:
        graph, groups, batch = self.graph, self.groups, shape_of(x)[0]
        outputs, inputs, *kernel = shape_of(weight)
        if self._is_direct(outputs):
            return self._direct(x, weight, places)
        images = ONE if product(places).evaluate(graph.hints) < _SMALL_IMAGE else batch
        filters = graph.reshape(_channels_last(graph, weight), (groups, outputs // groups, product([*kernel, inputs])))
        result = graph.matmul(self._rows(x, tuple(kernel), places, images), graph.swap(filters, 1, 2))
        return _channels_first(graph, graph.reshape(graph.swap(result, 1, 2), (batch, *places, outputs)))

    def transposed(self, x: Term, weight: Term, places: Shape) -> Term:
        """An ordinary convolution, of the input spread out with zeros, by the mirrored weights."""
        graph, (inputs, outputs, *kernel) = self.graph, shape_of(weight)
        strided = [at for at, stride in enumerate(self.stride) if stride > 1]
        if strided and product(kernel).constant:
            if even := [at for at in strided if self.dilation[at] == 1 and kernel[at] % self.stride[at] == 0]:
                return self._phases_as_outputs(x, weight, places, even[0])
            if math.prod(min(self.stride[at], kernel[at].offset) for at in strided) <= _MOST_PHASES:
                return self._by_phases(x, weight, places, strided[0])
        for dim, stride in enumerate(self.stride, 2):
            x = graph.spread(x, dim, stride)
        for dim, width in enumerate(kernel, 2):
            weight = graph.slice(weight, dim, width - 1, width, -1)
        weight = graph.swap(graph.reshape(weight, (self.groups, inputs // self.groups, outputs, *kernel)), 1, 2)
        weight = graph.reshape(weight, (outputs * self.groups, inputs // self.groups, *kernel))
        margins = [(n - 1) * gap - low for n, gap, low in zip(kernel, self.dilation, self.padding, strict=True)]
        return replace(self, stride=[1] * len(kernel), padding=margins).forward(x, weight, places)

    def _dense(self, at: int, shift: int = 0) -> Geometry:
        """That of one phase. Along a dimension with stride s, every s-th place meets the same weights, and no zeros."""
        step, gap = self.stride[at], self.dilation[at]
        return replace(
            self,
            stride=[*self.stride[:at], 1, *self.stride[at + 1 :]],
            padding=list(replaced(self.padding, at, self.padding[at] // step - shift)),
            dilation=[*self.dilation[:at], gap // math.gcd(step, gap), *self.dilation[at + 1 :]],
        )

    def _of_a_phase(self, places: Shape, at: int) -> Shape:
        return replaced(places, at, (places[at] + self.padding[at] % self.stride[at]).ceildiv(self.stride[at]))

    def _woven(self, phases: Term, places: Shape, at: int) -> Term:
        """The phases are a dimension that follows their own."""
        shape, dim = shape_of(phases), at + 2
        woven = self.graph.reshape(phases, (*shape[:dim], shape[dim] * shape[dim + 1], *shape[dim + 2 :]))
        return self.graph.slice(woven, dim, self.padding[at] % self.stride[at], places[at])

    def _phases_as_outputs(self, x: Term, weight: Term, places: Shape, at: int) -> Term:
        """Where they all have as many weights, they are one convolution."""
        graph, dim, step, (inputs, outputs, *kernel) = self.graph, at + 2, self.stride[at], shape_of(weight)
        weight = graph.reshape(weight, replaced(shape_of(weight), dim, kernel[at] // step, step))
        weight = graph.reshape(
            _moved(graph, weight, dim + 1, 1), (inputs, step * outputs, *replaced(kernel, at, kernel[at] // step))
        )
        result = self._dense(at).transposed(x, weight, few := self._of_a_phase(places, at))
        phases = _moved(graph, graph.reshape(result, (shape_of(x)[0], self.groups, step, outputs, *few)), 2, dim + 2)
        shape = (shape_of(x)[0], self.groups * outputs, *replaced(few, at, few[at], step))
        return self._woven(graph.reshape(phases, shape), places, at)

    def _by_phases(self, x: Term, weight: Term, places: Shape, at: int) -> Term:
        graph, dim, step, gap, few = (
            self.graph,
            at + 2,
            self.stride[at],
            self.dilation[at],
            self._of_a_phase(places, at),
        )
        width, period = shape_of(weight)[dim], step // math.gcd(step, gap)
        shape = (shape_of(x)[0], shape_of(weight)[1] * self.groups, *replaced(few, at, few[at], 1))
        phases = [graph.full(0, x.dtype.widened, shape)] * step
        for first in range(min(period, width.offset)):
            taps = graph.slice(weight, dim, first, (width - first).ceildiv(period), period)
            shift, phase = divmod(first * gap, step)
            phases[phase] = graph.reshape(self._dense(at, shift).transposed(x, taps, few), shape)
        return self._woven(graph.concat(phases, dim + 1, replaced(shape, dim + 1, step)), places, at)

    def weight_gradient(self, x: Term, gradient: Term, shape: Shape) -> Term:
        graph, (batch, outputs, *places), (_, inputs, *kernel) = self.graph, shape_of(gradient), shape
        gradient = _channels_last(graph, gradient)
        if self._is_direct(outputs):
            taps, at = self._taps(x, shape, tuple(places)), 1 + len(places)
            gradient = _stored(graph, gradient, self._has_channels_last(x, shape)).cast(taps.dtype)
            terms = taps * graph.broadcast(gradient, range(at + 1), shape_of(taps))
            # A sum for each image first, so that it stays in cache while every tap reads it.
            (each,) = graph.reduce(terms, "add", range(1, at))
            return _channels_first(graph, graph.reduce(each, "add", [0])[0])
        columns = graph.reshape(gradient, (batch * product(places), self.groups, outputs // self.groups))
        rows = graph.swap(self._rows(x, tuple(kernel), tuple(places), ONE), 2, 3)
        result = graph.swap(graph.matmul(rows, graph.swap(columns, 0, 1)), 2, 3)
        return _channels_first(graph, graph.reshape(result, (outputs, *kernel, inputs)))


def _moved(graph: GraphBuilder, x: Term, dim: int, to: int) -> Term:
    others = [each for each in range(rank_of(x)) if each != dim]
    return graph.transpose(x, [*others[:to], dim, *others[to:]])


def _channels_last(graph: GraphBuilder, x: Term) -> Term:
    return _moved(graph, x, 1, rank_of(x) - 1)


def _channels_first(graph: GraphBuilder, x: Term) -> Term:
    return _moved(graph, x, rank_of(x) - 1, 1)


def _stored(graph: GraphBuilder, x: Term, channels_last: bool) -> Term:
    """`[batch, *places, channel]`, in that order in memory or a channel at a time."""
    return graph.stored(x) if channels_last else _channels_last(graph, graph.stored(_channels_first(graph, x)))
