"""Memory for intermediates and scratch. A call borrows an arena; between calls any program may have it."""

from __future__ import annotations

import numpy as np

from toroid.dialects.host import ALIGNMENT


class Arena:
    def __init__(self, size: int) -> None:
        if size >> 62:
            raise MemoryError(f"can't allocate {size} bytes for intermediate tensors")
        self.size = size
        self._memory = np.empty(size + ALIGNMENT, np.uint8)
        self.address = -(-self._memory.ctypes.data // ALIGNMENT) * ALIGNMENT


_idle: list[Arena] = []


def borrow(size: int) -> Arena:
    try:
        arena = _idle.pop()  # atomic, so that threads need no lock
    except IndexError:
        return Arena(size)
    if arena.size >= size:
        return arena
    del arena
    return Arena(size)


give_back = _idle.append


def release_memory() -> None:
    """Free the memory that is kept between calls. The next call allocates it again."""
    _idle.clear()
