"""Keep what was prepared from frozen arguments, for as long as those arguments live and stay as they were."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from toroid.backends.runtime.arrays import Arrays
from toroid.dialects.core.types import Layout

_WATCHED_BYTES = 256
"""From the start of each argument. Fused optimisers, batch norms and writes through `.data` leave the version alone."""

_in_use = weakref.WeakValueDictionary[Hashable, Any]()


def shared(arrays: Arrays, result: Any, sources: Sequence[Any]) -> Any:
    """Return an array with the same bits that some program has made from the same sources, or else `result`.

    A model is compiled once for each kind of input, and would otherwise hold a packed copy of its weights for each.
    """
    key = type(result), arrays.describe(result), *map(arrays.address, sources)
    if (earlier := _in_use.get(key)) is not None:
        old, new = (x.view(f"u{x.itemsize}") for x in map(arrays.to_numpy, (earlier, result)))
        if np.array_equal(old, new):
            return earlier
    _in_use[key] = result
    return result


class _Kept(NamedTuple):
    results: list[Any]
    stamps: Sequence[object]
    starts: list[Any]
    """Windows on the watched bytes. They may be read only while the addresses among the stamps hold."""
    seen: bytes
    watchers: list[weakref.ref[Any]]


class Prepared:
    """One compilation serves all instances of a module class, so the results are looked up by their sources."""

    def __init__(
        self, prepare: Callable[[Arrays, Sequence[Any], dict[str, int]], list[Any]], sources: Sequence[Layout]
    ) -> None:
        self._prepare = prepare
        self._lengths = [min((each.span.constant or 0) * each.dtype.size, _WATCHED_BYTES) for each in sources]
        self._kept: dict[tuple[int, ...], _Kept] = {}

    def __call__(self, arrays: Arrays, operands: Sequence[Any], sizes: dict[str, int]) -> list[Any]:
        key, addresses = (id(arrays), *map(id, operands)), list(map(arrays.address, operands))
        stamps, kept = [*addresses, *map(arrays.version, operands)], self._kept.get(key)
        if kept is None or kept.stamps != stamps or b"".join(kept.starts) != kept.seen:
            owner = weakref.ref(self)

            def forget(_: object) -> None:
                if (alive := owner()) is not None:
                    alive._kept.pop(key, None)

            watchers = [weakref.ref(x, forget) for x in operands]
            spans = zip(self._lengths, addresses, strict=True)
            starts = [(ctypes.c_char * length).from_address(address) for length, address in spans if length]
            seen = b"".join(starts)
            kept = self._kept[key] = _Kept(self._prepare(arrays, operands, sizes), stamps, starts, seen, watchers)
        return kept.results
