"""Pooling: pad, take windows, reduce."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from toroid.dialects.core.dtypes import DType, Number
from toroid.dialects.core.types import Shape, as_exprs, layout_of
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, rank_of, shape_of
from toroid.frontends.pytorch.lowerings.call import Call, Registry, fixed

lowers = Registry()

Sizes = int | Sequence[int]


@dataclass(frozen=True)
class _Pool:
    call: Call
    kernel: list[int]
    stride: list[int]
    padding: list[int]
    dilation: list[int]

    @staticmethod
    def of(call: Call, rank: int, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> _Pool:
        def each(sizes: Sizes) -> list[int]:
            listed = [fixed(size) for size in (sizes if isinstance(sizes, Sequence) else [sizes])]
            return listed * (rank // len(listed))

        return _Pool(call, each(kernel), each(stride or kernel), each(padding), each(dilation))

    @property
    def dims(self) -> range:
        return range(len(self.call.shape) - len(self.kernel), len(self.call.shape))

    def windows(self, x: Term, fill: Number) -> Term:
        """The padding reaches as far as the last window does, which covers ceil mode."""
        graph, shape, first = self.call.graph, self.call.shape, self.dims.start
        steps = zip(shape[first:], self.stride, self.kernel, self.dilation, strict=True)
        reach = [(count - 1) * stride + (width - 1) * gap + 1 for count, stride, width, gap in steps]
        padded = graph.pad(x, [0] * first + self.padding, (*shape_of(x)[:first], *reach), fill)
        return graph.window(
            padded,
            self.dims,
            self.stride,
            self.dilation,
            (*shape_of(x)[:first], *shape[first:], *as_exprs(self.kernel)),
        )

    def reduced(self, windows: Term, kind: str) -> Term:
        return self.call.graph.reduce(windows, kind, range(self.dims.stop, rank_of(windows)))[0]

    def divisor(self, source: Shape, ceil_mode: bool, count_include_pad: bool, override: int | None) -> Term:
        graph, divisor = self.call.graph, self.call.graph.full(1, DType.I64)
        if override is not None:
            return graph.tensor(override, DType.I64)
        for dim, width, step, margin in zip(self.dims, self.kernel, self.stride, self.padding, strict=True):
            if not ceil_mode and (count_include_pad or not margin):
                divisor *= width
                continue
            counted = margin if count_include_pad else 0
            start = graph.iota(self.call.shape[self.dims.start :], dim - self.dims.start) * step - margin
            end = (start + width).apply("min", graph.tensor(source[dim] + counted, DType.I64))
            divisor *= end - start.apply("max", -counted)
        return divisor


def position_of_largest(graph: GraphBuilder, windows: Term, positions: Term, dims: range) -> list[Term]:
    """The largest element of each window too. Eager reports the first of those, or the last NaN."""
    (largest,) = graph.reduce(windows, "max", dims)
    ties = windows.apply("eq", graph.broadcast(largest, range(rank_of(largest)), shape_of(windows)))
    (position,) = graph.reduce(ties.select(positions, DType.I64.highest), "min", dims)
    if windows.dtype.is_float:
        position = largest.is_nan().select(
            graph.reduce(windows.is_nan().select(positions, -1), "max", dims)[0], position
        )
    return [largest, position]


def _max_pool(rank: int) -> None:
    def lower(
        call: Call,
        x: Term,
        kernel: Sizes,
        stride: Sizes = (),
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
    ) -> list[Term]:
        graph, pool = call.graph, _Pool.of(call, rank, kernel, stride, padding, dilation)
        flat = graph.full(0, DType.I64, shape_of(x))
        for dim in pool.dims:
            flat = flat * graph.tensor(shape_of(x)[dim], DType.I64) + graph.iota(shape_of(x), dim)
        windows, positions = pool.windows(x, x.dtype.lowest), pool.windows(flat, DType.I64.highest)
        return position_of_largest(graph, windows, positions, range(pool.dims.stop, rank_of(windows)))

    lowers(f"max_pool{rank}d_with_indices")(lower)


def _average_pool(rank: int) -> None:
    def lower(
        call: Call,
        x: Term,
        kernel: Sizes,
        stride: Sizes = (),
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Term:
        pool = _Pool.of(call, rank, kernel, stride, padding, 1)
        total = pool.reduced(pool.windows(x.cast(x.dtype.widened), 0), "add")
        return total / pool.divisor(shape_of(x), ceil_mode, count_include_pad, divisor_override).cast(total.dtype)

    def lower_gradient(
        call: Call, gradient: Term, x: Term, kernel: Sizes, stride: Sizes, padding: Sizes, *how: Any
    ) -> Term:
        """Each element sums the shares of the windows that cover it: the forward sum, over the shares spread out."""
        graph, wide = call.graph, call.dtype.widened
        forward = _Pool.of(replace(call, results=[layout_of(gradient.value)]), rank, kernel, stride, padding, 1)
        shares = gradient.cast(wide) / forward.divisor(call.shape, *how).cast(wide)
        for dim, step in zip(forward.dims, forward.stride, strict=True):
            shares = graph.spread(shares, dim, step)
        margins = [width - 1 - low for width, low in zip(forward.kernel, forward.padding, strict=True)]
        backward = _Pool(call, forward.kernel, [1] * rank, margins, [1] * rank)
        return backward.reduced(backward.windows(shares, 0), "add")

    lowers(f"avg_pool{rank}d")(lower)
    lowers(f"avg_pool{rank}d_backward")(lower_gradient)


for _rank in (2, 3):
    _max_pool(_rank)
    _average_pool(_rank)
