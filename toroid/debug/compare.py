"""Whether two arrays differ by more than rounding explains."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from toroid.dialects.core.dtypes import DType

_TOLERANCE: dict[DType | None, float] = {DType.F16: 4e-3, DType.BF16: 3e-2, DType.F32: 1e-4, DType.F64: 1e-9}
"""Relative to each element plus the array's mean magnitude. Other types must match exactly."""
_LEAST_NORMAL: dict[DType | None, float] = {DType.F16: 2.0**-14, DType.F64: 2.0**-1022}
"""Below this, a float has fewer digits."""


@dataclass(frozen=True)
class Difference:
    wrong: int
    size: int
    largest: float

    def __str__(self) -> str:
        return f"{self.wrong} of {self.size} elements differ, by up to {self.largest:.3g}"


def difference(found: Any, expected: Any) -> Difference:
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return Difference(max(expected.size, 1), expected.size, np.inf)
    with np.errstate(all="ignore"):
        same = (found == expected) | ((found != found) & (expected != expected))
        if same.all():
            return Difference(0, expected.size, 0)
        tolerance, wide = _TOLERANCE.get(DType.of_numpy(expected.dtype)), expected.astype(np.float64)
        gaps = np.nan_to_num(np.where(same, 0, np.abs(found.astype(np.float64) - wide)), nan=np.inf, posinf=np.inf)
        if tolerance is not None and (finite := np.isfinite(wide)).any():
            floor = max(np.abs(wide[finite]).mean(), _LEAST_NORMAL.get(DType.of_numpy(expected.dtype), 2.0**-126))
            same |= finite & (gaps <= tolerance * (np.abs(wide) + floor))
    return Difference(int((~same).sum()), expected.size, float(gaps.max()))
