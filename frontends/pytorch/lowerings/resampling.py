"""Antialiased resizing, and sampling at the points of a grid."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.types import layout_of
from toroid.dialects.elem.term import Term
from toroid.dialects.graph.builder import GraphBuilder, Unsupported, replaced, shape_of
from toroid.dialects.index import Expr
from toroid.frontends.pytorch.lowerings.call import Call, Registry, fixed

lowers = Registry()

_NEAREST, _BICUBIC = 1, 2
_ZEROS, _REFLECTION = 0, 2


def _triangle(distance: Term) -> Term:
    return (1 - distance).apply("max", 0)


def _cubic(distance: Term, a: float = -0.5) -> Term:
    """Keys' kernel."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return (distance < 1).select(near, (distance >= 2).select(0, far))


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


def _padded(position: Term, size: Term, padding: int, align_corners: bool) -> Term:
    """The position whose element stands for this one. With zeros for padding, it may lie outside."""
    if padding == _REFLECTION:
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        distance = abs(position - low)
        extra, odd = distance.apply("rem", span), (distance / span).apply("floor").apply("rem", 2) > 0
        position = (span > 0).select(odd.select(span - extra, extra) + low, 0)
    return position if padding == _ZEROS else (position > 0).select(position, 0).apply("min", size - 1)


def _taps(position: Term, interpolation: int, pad: Callable[[Term], Term]) -> list[tuple[Term, Term]]:
    """The positions that are read along one dimension, and their weights."""
    if interpolation == _BICUBIC:
        low = position.apply("floor")
        return [(pad(low + step), _cubic(abs(position - low - step), -0.75)) for step in (-1, 0, 1, 2)]
    position = pad(position)
    if interpolation == _NEAREST:
        return [(position.apply("round"), position.like(1))]
    low = position.apply("floor")
    return [(low, low + 1 - position), (low + 1, position - low)]


@lowers("grid_sampler_2d grid_sampler_3d")
def grid_sample(call: Call, x: Term, grid: Term, interpolation: int, padding: int, align_corners: bool) -> Term:
    """A tap outside the image reads nothing, so that a NaN inside it does not spread."""
    if not x.dtype.is_float or layout_of(x.value).count == 0:
        raise Unsupported(f"sampling {x.dtype}, or nothing")
    graph, wide, rank, choices = call.graph, x.dtype.widened, len(call.shape) - 2, []
    for dim, extent in enumerate(shape_of(x)[2:]):
        coordinate = graph.reshape(graph.slice(grid, rank + 1, rank - 1 - dim, 1), replaced(call.shape, 1, 1))
        size, shifted = graph.tensor(extent, wide), coordinate.cast(wide) + 1
        position = shifted / 2 * (size - 1) if align_corners else (shifted * size - 1) / 2
        taps = _taps(position, interpolation, partial(_padded, size=size, padding=padding, align_corners=align_corners))
        choices.append([((ok := (tap >= 0) & (tap < size)).select(tap, 0).cast(DType.I64), ok, w) for tap, w in taps])
    total = graph.full(0, wide, call.shape)
    for corner in itertools.product(*choices):
        positions, inside, weights = zip(*corner, strict=True)
        element = graph.gather(x, [0, 1, *positions], call.shape).cast(wide)
        is_inside, weight = reduce(Term.__and__, inside), reduce(Term.__mul__, reversed(weights))
        # In two dimensions, eager weighs the zeros outside too, and so a coordinate of NaN gives NaN.
        total += is_inside.select(element, 0) * weight if rank == 2 else is_inside.select(element * weight, 0)
    return total
