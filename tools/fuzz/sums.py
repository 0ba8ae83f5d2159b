"""Intervals for ops that combine many elements, in any order: sums, products and extremes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from toroid.dialects.core.dtypes import DType
from toroid.tools.fuzz.intervals import Interval

Combine = Callable[[np.ufunc, list[Any]], Any]
"""Does what the op does with its operands' elements, but to these arrays and with this function."""


def combined(kind: str, operands: list[Interval], combine: Combine, dtype: DType) -> Interval:
    """For a reduction, a scan or a scatter of the kind `add`, `mul`, `max` or `min`."""

    def over(function: np.ufunc, element: Callable[[Interval], Any]) -> Any:
        return np.asarray(combine(function, [element(x) for x in operands]))

    if not dtype.is_float:
        function = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[kind]
        result = Interval.around([over(function, lambda x: x.low), over(function, lambda x: x.high)])
        return result.unknown_where(kind in ("add", "mul") and over(np.logical_or, lambda x: ~x.is_exact))
    wide = [x.map(lambda part: part.astype(np.float64)) for x in operands]
    may_be_nan, must_be_nan = over(np.logical_or, lambda x: x.may_be_nan), over(np.logical_or, lambda x: x.must_be_nan)
    operands = wide
    if kind == "add":
        count = over(np.add, lambda x: np.ones(x.low.shape))
        size = over(np.add, lambda x: _finite(_size(x)))
        error = _sum_error(count, size, ~over(np.logical_or, lambda x: ~_is_whole(x)), dtype)
        rises, falls = over(np.logical_or, lambda x: x.high == np.inf), over(np.logical_or, lambda x: x.low == -np.inf)
        low, high = over(np.add, lambda x: x.low) - error, over(np.add, lambda x: x.high) + error
        may_overflow = ~(size + error < np.finfo(dtype.widened.numpy).max)
        may_be_nan = may_be_nan | (rises & falls)
        must_be_nan = must_be_nan | (np.isnan(low) & np.isnan(high) & ~may_overflow)
        unknown = np.isnan(low) | np.isnan(high) | may_overflow
    elif kind == "mul":
        limits, middle = np.finfo(dtype.widened.numpy), over(np.multiply, lambda x: x.low)
        growth = over(np.multiply, lambda x: 1 + 2 * float(limits.eps) + _relative_width(x))
        low, high = middle - abs(middle) * (growth - 1), middle + abs(middle) * (growth - 1)
        largest = over(np.multiply, lambda x: np.maximum(_size(x), 1)) * growth
        least = over(np.multiply, lambda x: np.where(x.low == 0, 1, np.minimum(abs(x.low), 1)))
        unknown = ~((growth < 1.5) & (largest < limits.max) & (least > 4 * limits.tiny))
    else:
        function = np.maximum if kind == "max" else np.minimum
        low, high, unknown = over(function, lambda x: x.low), over(function, lambda x: x.high), False
    return _rounded(low, high, may_be_nan, dtype).unknown_where(unknown).unless(must_be_nan, _nan(dtype))


def contracted(lhs: Interval, rhs: Interval, dtype: DType) -> Interval:
    """For a matrix product."""

    def in_row_or_column(test: Callable[[Interval], Any]) -> Any:
        return test(lhs).any(-1)[..., :, None] | test(rhs).any(-2)[..., None, :]

    lhs, rhs = _maybe_flushed(lhs), _maybe_flushed(rhs)
    inexact = in_row_or_column(lambda x: ~x.is_exact)
    if not dtype.is_float:
        return Interval.exactly(lhs.low @ rhs.low).unknown_where(inexact)
    lhs, rhs = (x.map(lambda part: part.astype(np.float64)) for x in (lhs, rhs))
    (a, a_radius), (b, b_radius) = ((_finite(x.low / 2 + x.high / 2), _finite(x.high - x.low) / 2) for x in (lhs, rhs))
    size = (abs(a) + a_radius) @ (abs(b) + b_radius)
    error = _sum_error(a.shape[-1], size, ~in_row_or_column(lambda x: ~_is_whole(x)), dtype)
    error = error + a_radius @ (abs(b) + b_radius) + abs(a) @ b_radius
    result = _rounded(a @ b - error, a @ b + error, in_row_or_column(lambda x: x.may_be_nan), dtype)
    if (infinite := in_row_or_column(lambda x: np.isinf(_size(x)))).any():
        result = result.unless(infinite, Interval.exactly(dtype.cast(np.einsum("...ik,...kj", lhs.low, rhs.low))))
    unknown = (infinite & inexact) | ~(size + error < np.finfo(dtype.widened.numpy).max)
    return result.unknown_where(unknown).unless(in_row_or_column(lambda x: x.must_be_nan), _nan(dtype))


def _maybe_flushed(x: Interval) -> Interval:
    """The bf16 dot instructions, which eager uses too, take a subnormal factor for zero."""
    if x.dtype is not DType.BF16:
        return x
    size = _size(x).astype(np.float32)
    is_subnormal = (size > 0) & (size < np.finfo(np.float32).tiny)
    return x.unless(is_subnormal, replace(Interval.around([x.low, x.high, np.zeros_like(x.low)]), witness=x.witness))


def _sum_error(count: Any, size: Any, whole: Any, dtype: DType) -> Any:
    """Of a sum in any order, with or without fused products. `size` is the sum of the terms' magnitudes.

    It is twice the textbook bound, which leaves room for the reference's own rounding. Small whole numbers add exactly.
    """
    limits = np.finfo(dtype.widened.numpy)
    error = (count + 1) * (float(limits.eps) * size + float(limits.smallest_subnormal))
    return np.where(whole & (size * float(limits.eps) < 1), 0, error)


def _rounded(low: Any, high: Any, may_be_nan: Any, dtype: DType) -> Interval:
    return Interval(*map(dtype.cast, (low, high, np.where(may_be_nan, np.nan, 0.0)))).with_either_zero()


def _nan(dtype: DType) -> Interval:
    return Interval.exactly(dtype.cast(np.nan))


def _size(x: Interval) -> Any:
    return np.maximum(abs(x.low), abs(x.high))


def _finite(array: Any) -> Any:
    return np.where(np.isfinite(array), array, 0)


def _is_whole(x: Interval) -> Any:
    return (x.low == x.high) & (np.floor(x.low) == x.low)


def _relative_width(x: Interval) -> Any:
    return np.where(x.low == x.high, 0, (x.high - x.low) / abs(x.low))
