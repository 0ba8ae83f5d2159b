"""The lanes of a tile, and how shapes of tiles combine."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from toroid.dialects.core.op import Op
from toroid.dialects.core.types import tile_of
from toroid.dialects.index import Expr

LANES = ("lane0", "lane1", "lane2")

_WIDEST_SHUFFLE = 4

TileShape = tuple[int, ...]


def shuffle_pattern(offset: Expr, width: int) -> list[int] | None:
    """What `lane0` adds to an address in each lane, if that is fixed and the lanes lie close together.

    A CPU moves such lanes as one block and shuffles them. Any others it must gather or scatter.
    """
    varying = Expr.from_terms(term for term in offset.terms if LANES[0] in Expr.from_terms([term]).names)
    if varying.names != {LANES[0]}:
        return None
    pattern = [int(varying.evaluate({LANES[0]: lane})) for lane in range(width)]
    return pattern if max(pattern) - min(pattern) < _WIDEST_SHUFFLE * width else None


def padded(shape: TileShape, rank: int) -> TileShape:
    return (1,) * (rank - len(shape)) + shape


def joined_shape(shapes: Iterable[TileShape]) -> TileShape:
    """The shape that all of these broadcast to."""
    distinct = set(shapes)
    return distinct.pop() if len(distinct) == 1 else np.broadcast_shapes(*distinct)


def fits(shape: TileShape, whole: TileShape) -> bool:
    return len(shape) <= len(whole) and all(n in (1, m) for n, m in zip(shape[::-1], whole[::-1], strict=False))


class Lanewise(Op):
    """An op whose expressions are evaluated for each lane of a tile."""

    @property
    def shape(self) -> TileShape:
        return tile_of(self.results[0] if self.results else self.operands[0]).shape

    def ambient_names(self) -> Iterable[str]:
        return LANES
