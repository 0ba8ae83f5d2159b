"""Keep what was prepared from frozen arguments, for as long as those arguments live."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from toroid.backends.runtime.arrays import Arrays


class Prepared:
    """One compilation serves all instances of a module class, so the results are looked up by their sources."""

    def __init__(self, prepare: Callable[[Arrays, Sequence[Any], dict[str, int]], list[Any]]) -> None:
        self._prepare = prepare
        self._kept: dict[tuple[int, ...], tuple[list[Any], list[weakref.ref[Any]]]] = {}

    def __call__(self, arrays: Arrays, operands: Sequence[Any], sizes: dict[str, int]) -> list[Any]:
        key = (id(arrays), *map(id, operands))
        if (entry := self._kept.get(key)) is None:
            owner = weakref.ref(self)

            def forget(_: object) -> None:
                if (alive := owner()) is not None:
                    alive._kept.pop(key, None)

            entry = self._kept[key] = self._prepare(arrays, operands, sizes), [weakref.ref(x, forget) for x in operands]
        return entry[0]
