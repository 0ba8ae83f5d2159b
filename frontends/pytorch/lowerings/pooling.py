"""Pooling: pad, take windows, reduce."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from toroid.dialects.dtypes import DType, Number
from toroid.dialects.elementwise.term import Term
from toroid.dialects.types import as_exprs
from toroid.frontends.pytorch.builder import rank_of, shape_of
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
        windows = pool.windows(x, x.dtype.lowest)
        largest = pool.reduced(windows, "max")
        # Eager reports the first largest element of a window, or its last NaN.
        flat = graph.full(0, DType.I64, shape_of(x))
        for dim in pool.dims:
            flat = flat * graph.tensor(shape_of(x)[dim], DType.I64) + graph.iota(shape_of(x), dim)
        positions, nowhere = pool.windows(flat, DType.I64.highest), DType.I64.highest
        ties = windows.apply("eq", graph.broadcast(largest, range(rank_of(largest)), shape_of(windows)))
        position = pool.reduced(ties.select(positions, nowhere), "min")
        if x.dtype.is_float:
            position = largest.is_nan().select(pool.reduced(windows.is_nan().select(positions, -1), "max"), position)
        return [largest, position]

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
        graph, pool = call.graph, _Pool.of(call, rank, kernel, stride, padding, 1)
        total = pool.reduced(pool.windows(x.cast(x.dtype.widened), 0), "add")
        divisor = graph.full(1, DType.I64)
        for dim, width, step, margin in zip(pool.dims, pool.kernel, pool.stride, pool.padding, strict=True):
            if not ceil_mode and (count_include_pad or not margin):
                divisor *= width
                continue
            counted = margin if count_include_pad else 0
            start = graph.iota(call.shape[pool.dims.start :], dim - pool.dims.start) * step - margin
            end = (start + width).apply("min", graph.tensor(shape_of(x)[dim] + counted, DType.I64))
            divisor *= end - start.apply("max", -counted)
        return total / graph.tensor(divisor if divisor_override is None else divisor_override, total.dtype)

    lowers(f"avg_pool{rank}d")(lower)


for _rank in (2, 3):
    _max_pool(_rank)
    _average_pool(_rank)
