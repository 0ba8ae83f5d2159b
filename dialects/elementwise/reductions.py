"""The table of reductions: the identity, the step and the reference value of each.

Sums and products may be reassociated. `max` and `min` return NaN if they meet one; on bool they are `any`
and `all`. `argmax` and `argmin` give the extreme value and its first position, and NaN counts as the most
extreme. An empty reduction gives the identity. f16 and bf16 accumulate in f32.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.utils.exceptions import VerifyException

from toroid.dialects.dtypes import DType, Number
from toroid.dialects.elementwise.term import Term


@dataclass(frozen=True)
class Reduction:
    name: str
    function: str
    """The elementwise function that combines two values."""
    identity: Callable[[DType], Number]
    ufunc: np.ufunc
    locates: bool = False
    """Whether a second result gives the position of the first."""

    def result_dtypes(self, dtype: DType) -> tuple[DType, ...]:
        return (dtype, DType.I64) if self.locates else (dtype,)

    def identities(self, dtype: DType) -> tuple[Number, ...]:
        return (self.identity(dtype), 0) if self.locates else (self.identity(dtype),)

    def step(self, state: Sequence[Term], value: Term, position: Callable[[], Term]) -> tuple[Term, ...]:
        """Take in a value that comes after all those seen so far."""
        best = state[0]
        if not self.locates:
            return (best.apply(self.function, value),)
        keeps = value <= best if self.function == "max" else best <= value
        if best.dtype.is_float:
            keeps |= best.is_nan()
        return keeps.select(best, value), keeps.select(state[1], position())

    def reduce(self, array: Any, dims: tuple[int, ...], dtype: DType) -> tuple[Any, ...]:
        """The reference value. The reduced dimensions stay, with size one."""
        wide = self._widened(array, dtype)
        with np.errstate(all="ignore"):
            value = self.ufunc.reduce(wide, dims, wide.dtype, keepdims=True, initial=self.identity(dtype))
            value = np.asarray(value).astype(dtype.numpy)
        if not self.locates:
            return (value,)
        if wide.shape[dims[0]] == 0:
            return value, np.zeros(value.shape, np.int64)
        return value, (np.argmax if self.function == "max" else np.argmin)(wide, dims[0], keepdims=True)

    def scan(self, array: Any, dim: int, dtype: DType) -> Any:
        """The reference value of an inclusive scan."""
        wide = self._widened(array, dtype)
        with np.errstate(all="ignore"):
            return self.ufunc.accumulate(wide, dim, wide.dtype).astype(dtype.numpy)

    @staticmethod
    def _widened(array: Any, dtype: DType) -> Any:
        return np.asarray(array, np.float64 if dtype.is_float else None)


REDUCTIONS: Mapping[str, Reduction] = {
    reduction.name: reduction
    for reduction in (
        Reduction("add", "add", lambda dtype: 0, np.add),
        Reduction("mul", "mul", lambda dtype: 1, np.multiply),
        Reduction("max", "max", lambda dtype: dtype.lowest, np.maximum),
        Reduction("min", "min", lambda dtype: dtype.highest, np.minimum),
        Reduction("argmax", "max", lambda dtype: dtype.lowest, np.maximum, locates=True),
        Reduction("argmin", "min", lambda dtype: dtype.highest, np.minimum, locates=True),
    )
}


def reduction_named(name: str, *, may_locate: bool = True) -> Reduction:
    allowed = [key for key, reduction in REDUCTIONS.items() if may_locate or not reduction.locates]
    if name not in allowed:
        raise VerifyException(f"unknown kind '{name}'; expected one of {', '.join(allowed)}")
    return REDUCTIONS[name]
