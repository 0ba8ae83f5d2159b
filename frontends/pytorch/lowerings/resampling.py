"""Resampling that has no stock decomposition: antialiased resizing, and grids in three dimensions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from toroid.dialects.dtypes import DType
from toroid.dialects.elementwise.term import Term
from toroid.dialects.graph_builder import GraphBuilder, Unsupported, replaced, shape_of
from toroid.dialects.index import Expr
from toroid.dialects.types import layout_of
from toroid.frontends.pytorch.lowerings.call import Call, Registry, fixed

lowers = Registry()

_NEAREST, _ZEROS, _REFLECTION = 1, 0, 2


def _triangle(distance: Term) -> Term:
    return (1 - distance).apply("max", 0)


def _cubic(distance: Term) -> Term:
    """Keys' kernel, with a = -1/2."""
    near, far = (
        (distance * 1.5 - 2.5) * distance * distance + 1,
        (((distance - 5) * distance + 8) * distance - 4) * -0.5,
    )
    return (distance < 1).select(near, (distance < 2).select(far, 0))


def _resized(
    graph: GraphBuilder, x: Term, dim: int, size: int, scale: float, radius: int, shape: Callable[[Term], Term]
) -> Term:
    """Each element is a weighted mean of its taps. The filter is stretched where the image shrinks."""
    length, stretch = fixed(shape_of(x)[dim].constant), max(scale, 1)
    support = radius * stretch
    table = (Expr.of(size), Expr.of(2 * math.ceil(support) + 1))
    centre = (graph.iota(table, 0).cast(x.dtype) + 0.5) * scale
    tap = (centre - support + 0.5).cast(DType.I64).apply("max", 0) + graph.iota(table, 1)
    counts = tap < (centre + support + 0.5).cast(DType.I64).apply("min", length)
    weights = counts.select(shape(abs((tap.cast(x.dtype) - centre + 0.5) * (1 / stretch))), 0)
    (total,) = graph.reduce(weights, "add", [1], keep=True)
    weights = total.apply("eq", 0).select(weights, weights / total)
    whole = (*replaced(shape_of(x), dim, size), table[1])
    tap, counts, weights = (
        graph.broadcast(each, [dim, 4], whole) for each in (tap.apply("min", length - 1), counts, weights)
    )
    taken = graph.gather(x, [tap if d == dim else d for d in range(4)], whole)
    return graph.reduce(counts.select(taken * weights, 0), "add", [4])[0]


def _antialiased(name: str, radius: int, shape: Callable[[Term], Term]) -> None:
    @lowers(f"{name}.default")
    def lower(
        call: Call, x: Term, output_size: Sequence[Any], align_corners: bool, scales_h: Any = None, scales_w: Any = None
    ) -> Term:
        if x.dtype not in (DType.F32, DType.F64) or isinstance(scales_h, Term) or isinstance(scales_w, Term):
            raise Unsupported(f"antialiasing {x.dtype}, or by a symbolic factor")
        for dim, factor in ((3, scales_w), (2, scales_h)):
            length, size = fixed(shape_of(x)[dim].constant), fixed(output_size[dim - 2])
            scale = (
                (length - 1) / max(size - 1, 1) * (size > 1)
                if align_corners
                else 1 / factor
                if factor
                else length / size
            )
            x = x if size == length else _resized(call.graph, x, dim, size, x.dtype.convert(scale), radius, shape)
        return x


_antialiased("_upsample_bilinear2d_aa", 1, _triangle)
_antialiased("_upsample_bicubic2d_aa", 2, _cubic)


def _source(coordinate: Term, size: Term, padding: int, align_corners: bool) -> Term:
    """From a coordinate between -1 and 1 to a position among the elements."""
    position = (coordinate + 1) / 2 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) / 2
    if padding == _REFLECTION:
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        distance = abs(position - low)
        extra, odd = distance.apply("rem", span), (distance / span).apply("floor").apply("rem", 2) > 0
        position = (span > 0).select(odd.select(span - extra, extra) + low, 0)
    return position if padding == _ZEROS else position.apply("max", 0).apply("min", size - 1)


@lowers("grid_sampler_3d")
def grid_sample(call: Call, x: Term, grid: Term, interpolation: int, padding: int, align_corners: bool) -> Term:
    if x.dtype not in (DType.F32, DType.F64) or layout_of(x.value).count == 0:
        raise Unsupported(f"sampling {x.dtype}, or nothing")
    graph, choices = call.graph, []
    for at, extent in enumerate(shape_of(x)[2:]):
        coordinate = graph.reshape(graph.slice(grid, 4, 2 - at, 1), replaced(call.shape, 1, 1))
        size = graph.tensor(extent, x.dtype)
        position = _source(coordinate, size, padding, align_corners)
        low = position.apply("round" if interpolation == _NEAREST else "floor")
        taps = (
            [(low, low.like(1))]
            if interpolation == _NEAREST
            else [(low, low + 1 - position), (low + 1, position - low)]
        )
        choices.append([((ok := (tap >= 0) & (tap < size)).select(tap, 0).cast(DType.I64), ok, w) for tap, w in taps])
    total = graph.full(0, x.dtype, call.shape)
    for corner in itertools.product(*choices):
        (d, h, w), inside, weights = zip(*corner, strict=True)
        term = graph.gather(x, [0, 1, d, h, w], call.shape) * (weights[2] * weights[1] * weights[0])
        total += (inside[0] & inside[1] & inside[2]).select(term, 0)
    return total
