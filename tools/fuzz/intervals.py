"""The values that each element of a tensor may rightly have, and what elementwise functions do to them.

A correctly rounded function of exact operands is exact, so a moved rounding or a lost sign of zero falls outside.
An interval widens only where the docs' Numerics allow a difference.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from toroid.dialects.core.dtypes import DType
from toroid.dialects.elem.functions import FUNCTIONS, evaluate

_APPROXIMATE = frozenset(
    {"exp", "expm1", "log", "log2", "log10", "log1p", "tanh", "erf", "erfc", "atan", "sin", "cos", "pow"}
)
_UNITS_OF_ERROR = 6
"""Four for the polynomial, and the rest for the reference's own error and its rounding."""
_ROUNDED = frozenset({"add", "sub", "mul", "div", "fma", "sqrt"})
_MONOTONE = (_APPROXIMATE - {"sin", "cos"}) | _ROUNDED
_MONOTONE |= {"neg", "abs", "copysign", "max", "min", "floor", "ceil", "trunc", "round"}
"""In each float operand, between the turning points."""
_TURNING_POINTS = (-1.0, -0.0, 0.0, 1.0)


def _ranks(x: Any) -> Any:
    """Integers in the order of the floats, with -0 just below +0 and neighbours one apart."""
    bits = x.view(np.int64) if x.dtype == np.float64 else x.astype(np.float32).view(np.int32)
    return bits ^ ((bits >> (8 * bits.itemsize - 1)) & np.iinfo(bits.dtype).max)


def _of_ranks(ranks: Any, dtype: DType) -> Any:
    bits = ranks ^ ((ranks >> (8 * ranks.itemsize - 1)) & np.iinfo(ranks.dtype).max)
    return np.asarray(bits).view(dtype.widened.numpy).astype(dtype.numpy)


@dataclass(frozen=True)
class Interval:
    """Three arrays of the tensor's own type and shape, so that an op that only moves elements can move each."""

    low: Any
    high: Any
    """Both ends are NaN where the element must be."""
    witness: Any
    """NaN where the element may be, and a number elsewhere."""

    @staticmethod
    def exactly(array: Any) -> Interval:
        array = np.asarray(array)
        return Interval(array, array, array)

    @staticmethod
    def anything(dtype: DType) -> Interval:
        ends = (dtype.lowest, dtype.highest, np.nan if dtype.is_float else 0)
        return Interval(*(np.array(end, dtype.numpy) for end in ends))

    @staticmethod
    def around(points: Sequence[Any]) -> Interval:
        """The least interval that holds all the arrays."""
        if len(points) == 1:
            return Interval.exactly(points[0])
        stack = np.stack(np.broadcast_arrays(*points))
        dtype = Interval.exactly(stack).dtype
        if not dtype.is_float:
            return Interval(stack.min(0), stack.max(0), stack[0])
        ranks, is_nan = _ranks(stack), stack != stack
        limits = np.iinfo(ranks.dtype)  # the ranks of two NaNs
        low = _of_ranks(np.where(is_nan, limits.max, ranks).min(0), dtype)
        high = _of_ranks(np.where(is_nan, limits.min, ranks).max(0), dtype)
        return Interval(low, high, np.where(is_nan.any(0), np.array(np.nan, dtype.numpy), low))

    @property
    def parts(self) -> tuple[Any, Any, Any]:
        return self.low, self.high, self.witness

    @property
    def dtype(self) -> DType:
        dtype = DType.of_numpy(self.low.dtype)
        assert dtype is not None
        return dtype

    @property
    def may_be_nan(self) -> Any:
        return self.witness != self.witness

    @property
    def must_be_nan(self) -> Any:
        return self.low != self.low

    @cached_property
    def is_exact(self) -> Any:
        if not self.dtype.is_float:
            return self.low == self.high
        return self.must_be_nan | ((_ranks(self.low) == _ranks(self.high)) & ~self.may_be_nan)

    def holds(self, found: Any) -> Any:
        if not self.dtype.is_float:
            return (self.low <= found) & (found <= self.high)
        inside = (_ranks(self.low) <= _ranks(found)) & (_ranks(found) <= _ranks(self.high)) & ~self.must_be_nan
        return np.where(found != found, self.may_be_nan, inside)

    def map(self, function: Callable[[Any], Any]) -> Interval:
        return Interval(*(np.asarray(function(part)) for part in self.parts))

    def unless(self, condition: Any, other: Interval) -> Interval:
        if not np.any(condition):
            return self
        return Interval(*(np.where(condition, b, a) for a, b in zip(self.parts, other.parts, strict=True)))

    def unknown_where(self, condition: Any) -> Interval:
        return self.unless(condition, Interval.anything(self.dtype))

    def with_either_zero(self) -> Interval:
        """For a result whose zero has no promised sign."""
        if not self.dtype.is_float:
            return self
        zero = np.array(0, self.dtype.numpy)
        low, high = np.where(self.low == 0, -zero, self.low), np.where(self.high == 0, zero, self.high)
        return Interval(low, high, self.witness)

    def widened_by(self, units: int) -> Interval:
        """By units in the last place. Neither end changes its sign."""
        dtype, infinity = self.dtype, _ranks(np.array(np.inf, self.low.dtype))
        low, high = (np.clip(_ranks(end), ~infinity, infinity) for end in (self.low, self.high))
        low = np.maximum(low - units, np.where(low < 0, ~infinity, 0).astype(low.dtype))
        high = np.minimum(high + units, np.where(high < 0, -1, infinity).astype(high.dtype))
        return Interval(_of_ranks(low, dtype), _of_ranks(high, dtype), self.witness).unless(self.must_be_nan, self)

    def points(self) -> list[Any]:
        """Where a function that is monotone between the turning points takes its extremes."""
        if self.is_exact.all():
            return [self.low]
        points = [self.low, self.high, self.witness] if self.may_be_nan.any() else [self.low, self.high]
        for number in _TURNING_POINTS if self.dtype.is_float else (0,):
            point = np.array(number, self.dtype.numpy)
            if (inside := self.holds(point) & ~self.is_exact).any():
                points.append(np.where(inside, point, self.low))
        return points


def applied(function: str, operands: Sequence[Interval], dtype: DType, slack: int) -> Interval:
    """`slack` is a further error, in units in the last place, for each step of float arithmetic."""
    if function == "select":
        condition, then, otherwise = operands
        either = Interval.around([*then.parts, *otherwise.parts])
        return otherwise.unless(condition.low, then).unless(~condition.is_exact, either)
    # One value that stands twice, as in x != x, takes the same point in both places.
    distinct = {id(operand): operand.points() for operand in operands}
    choices = (dict(zip(distinct, points, strict=True)) for points in itertools.product(*distinct.values()))
    wide = dtype if function == "bitcast" else dtype.widened
    result = Interval.around([evaluate(function, [chosen[id(x)] for x in operands], wide) for chosen in choices])
    if dtype.is_float:
        result = _with_error(function, operands, result, slack)
    if wide is not dtype:
        result = Interval.around([dtype.cast(part) for part in result.parts])
    return result.unknown_where(_escapes_its_points(function, operands, dtype))


def _with_error(function: str, operands: Sequence[Interval], result: Interval, slack: int) -> Interval:
    first, last = operands[0], operands[-1]
    if function in ("max", "min"):  # which of two zeros wins is open
        tie = (first.low <= 0) & (first.high >= 0) & (last.low <= 0) & (last.high >= 0)
        return result.unless(tie, result.with_either_zero())
    if function in ("sin", "cos"):  # no steeper than one
        reach = first.high.astype(np.float64) - first.low.astype(np.float64)
        ends = [np.clip(result.low - reach, -1, 1), np.clip(result.high + reach, -1, 1), result.witness]
        result = result.unless(~first.is_exact, Interval.around([result.dtype.cast(end) for end in ends]))
    special = [x.is_exact & ((x.low == 0) | np.isinf(x.low)) for x in operands]
    if function in _APPROXIMATE:
        settled = special[0] & ((result.low == 0) | np.isinf(result.low))
        return result.widened_by(_UNITS_OF_ERROR + slack).unless(settled, result)
    if slack and function in _ROUNDED:
        result = result.widened_by(slack).unless(special[0] | special[-1], result)
    if function == "mul":  # a sum may fuse the product, which then does not overflow by itself
        overflowed = np.isinf(result.low) & np.isfinite(first.low) & np.isfinite(last.low)
        result = result.unless(overflowed, result.widened_by(1))
    return result


def _escapes_its_points(function: str, operands: Sequence[Interval], dtype: DType) -> Any:
    """Where the function's values at the operands' points may not enclose all its values."""
    first, last = operands[0], operands[-1]
    inexact = ~np.logical_and.reduce(np.broadcast_arrays(*(x.is_exact for x in operands)))
    if function in ("lt", "le") or first.dtype is DType.BOOL:
        return False
    if function == "cast":
        if dtype.is_float or dtype is DType.BOOL:
            return False
        low, high = first.low.astype(np.float64), first.high.astype(np.float64)
        fits = (low > dtype.lowest - 1) & (high < dtype.highest + 1) & ~first.may_be_nan
        return ~fits if first.dtype.is_float else ~fits & inexact  # an integer wraps, but a float is undefined
    if FUNCTIONS[function].compares:
        return first is not last and inexact & (first.low <= last.high) & (last.low <= first.high)
    if function in ("sin", "cos"):
        return inexact & (np.isinf(first.low) | np.isinf(first.high))
    if function == "pow":  # a negative base has a power only at whole exponents
        return inexact & (first.low <= 0) & ~last.is_exact
    if dtype.is_float:
        return function not in _MONOTONE and inexact
    return function not in ("max", "min") and inexact
