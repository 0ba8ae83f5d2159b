"""Give offsets to buffers whose lives and sizes are known, so that the highest end is low."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from toroid.dialects.host.memory_plan import Life, largest_live_set

_ORDERS: tuple[Callable[[Life, int], tuple[int, int]], ...] = (
    lambda life, size: (-size, life.first),
    lambda life, size: (life.first - life.last, -size),
    lambda life, size: (size * (life.first - life.last - 1), life.first),
    lambda life, size: (life.first, -size),
    lambda life, size: (-life.last, -size),
)
_RETRIES = 8
"""For each order, how often the buffers that stick out above the lower bound are moved to its front."""
_EFFORT = 20_000
"""The most placements to try in all, beyond one for each buffer."""


class Shelf:
    """A stretch of memory, and what lies where in it and when."""

    def __init__(self) -> None:
        self._rows = np.empty((16, 4), np.int64)
        self._count = 0

    def add(self, life: Life, offset: int, size: int) -> None:
        if self._count == len(self._rows):
            self._rows = np.concatenate([self._rows, self._rows])
        self._rows[self._count] = life.first, life.last, offset, offset + size
        self._count += 1

    def offset_for(self, life: Life, size: int) -> int:
        """The lowest offset that stays free for the whole life."""
        rows = self._rows[: self._count]
        offset = 0
        for start, stop in sorted(rows[(rows[:, 0] <= life.last) & (rows[:, 1] >= life.first), 2:].tolist()):
            if offset + size <= start:
                break
            offset = max(offset, stop)
        return offset


def packed(buffers: Sequence[tuple[Life, int]]) -> list[int]:
    """The best of several greedy attempts. It stops at one that reaches the lower bound."""
    bound, best, height, effort = largest_live_set(buffers), list[int](), 1 << 200, 0
    for key in _ORDERS:
        order = sorted(range(len(buffers)), key=lambda at: key(*buffers[at]))
        for _ in range(_RETRIES):
            shelf, offsets = Shelf(), [0] * len(buffers)
            for at in order:
                offsets[at] = shelf.offset_for(*buffers[at])
                shelf.add(buffers[at][0], offsets[at], buffers[at][1])
            ends = [offset + size for offset, (_, size) in zip(offsets, buffers, strict=True)]
            if max(ends, default=0) < height:
                best, height = offsets, max(ends, default=0)
            effort += len(buffers)
            if 100 * height <= 101 * bound or effort > _EFFORT:
                return best
            order = [at for at in order if ends[at] > bound] + [at for at in order if ends[at] <= bound]
    return best
