"""Bounds on the real number that each symbol stands for, so that z3 knows a softmax's weight is no more than one.

It is interval arithmetic over the tape, with three facts that intervals alone would lose: a square is not negative,
`x - max(x)` is not positive, and the sum of `exp(x - max(x))` over all of `x` is at least one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from toroid.dialects.core.dtypes import DType
from toroid.proof.programs import Deadline
from toroid.proof.symbols import Record, Tape, fields_of, fingerprint_of, is_known, is_wild, numbers_of

Interval = tuple[Any, Any]
"""Arrays of f64: the least and the most."""

_SLACK = 1e-9
"""Each bound is widened by this share, which is far more than f64 rounds by in the next function or sum."""
_TINY, _HUGE = 1e-100, 1e100
"""Bounds are rounded outwards to zero, infinity or between these, so that their products never underflow."""
_MOST_TERMS = 1 << 22


def _product(a: Interval, b: Interval) -> Interval:
    corners = np.broadcast_arrays(*(np.where((x == 0) | (y == 0), 0, x * y) for x in a for y in b))
    return np.min(corners, 0), np.max(corners, 0)


def _inverse(a: Interval) -> Interval:
    low, high = a
    has_one_sign = ((low >= 0) & (high > 0)) | ((low < 0) & (high <= 0))
    return (
        np.where(has_one_sign & (high != 0), 1 / high, -np.inf),
        np.where(has_one_sign & (low != 0), 1 / low, np.inf),
    )


_LAWS: Mapping[str, Callable[..., Interval]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "neg": lambda a: (-a[1], -a[0]),
    "mul": _product,
    "div": lambda a, b: _product(a, _inverse(b)),
    "abs": lambda a: (np.maximum(np.maximum(a[0], -a[1]), 0), np.maximum(-a[0], a[1])),
    "max": lambda a, b: (np.maximum(a[0], b[0]), np.maximum(a[1], b[1])),
    "min": lambda a, b: (np.minimum(a[0], b[0]), np.minimum(a[1], b[1])),
    "select": lambda _, a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])),
    "cast": lambda a: a,
    "sqrt": lambda a: (np.sqrt(np.maximum(a[0], 0)), np.sqrt(a[1])),
    "exp": lambda a: (np.exp(a[0]), np.maximum(np.exp(a[1]), _TINY)),
    **dict.fromkeys(("sin", "cos", "tanh", "erf"), lambda _: (-1.0, 1.0)),
}


def _rounded_down(x: Any) -> Any:
    x = np.where(np.isnan(x) | (x < -_HUGE), -np.inf, np.minimum(x, _HUGE))
    x = x - _SLACK * np.abs(x)
    return np.where(x < 0, np.minimum(x, -_TINY), np.where(x < _TINY, 0, x))


class Bounds:
    def __init__(self, tape: Tape, deadline: Deadline) -> None:
        self.tape = tape
        self._low, self._high = np.full(tape.length, -np.inf), np.full(tape.length, np.inf)
        with np.errstate(all="ignore"):
            for record in tape.records:
                deadline.check()
                if record.dtype.is_float and 0 not in record.shape and (found := self._of_record(record)) is not None:
                    where = slice(record.first, record.first + int(np.prod(record.shape)))
                    self._low[where] = np.broadcast_to(_rounded_down(found[0]), record.shape).ravel()
                    self._high[where] = np.broadcast_to(-_rounded_down(-found[1]), record.shape).ravel()

    def of(self, symbols: Any, dtype: DType) -> Interval:
        """Nothing is known of what is not a finite float."""
        origins, numbers = fields_of(symbols)["origin"], numbers_of(symbols, dtype).astype(np.float64)
        is_open = is_wild(symbols) | (not dtype.is_float)
        low = _rounded_down(np.where(is_known(symbols), numbers, self._low[origins]))
        high = -_rounded_down(-np.where(is_known(symbols), numbers, self._high[origins]))
        return np.where(is_open, -np.inf, low), np.where(is_open, np.inf, high)

    def _of_record(self, record: Record) -> Interval | None:
        if record.function == "sum":
            return self._of_sum(self.tape.terms_of(record), record.dtype)
        if record.function not in _LAWS:
            return None
        low, high = _LAWS[record.function](*map(self.of, record.operands, record.operand_dtypes))
        if record.function == "mul":
            is_square = np.equal(*map(fingerprint_of, record.operands))
            low = np.where(is_square, np.maximum(low, 0), low)
        if record.function == "sub":
            high = np.where(self._is_among(*np.broadcast_arrays(*record.operands)), np.minimum(high, 0), high)
        return np.asarray(low), np.asarray(high)

    def _of_sum(self, terms: Any, dtype: DType) -> Interval:
        low, high = self.of(terms, dtype)
        least = np.where((low >= 0).all(0) & self._has_a_one(terms), np.maximum(low.sum(0), 1), low.sum(0))
        return least, high.sum(0)

    def _operands(self, symbols: Any, function: str) -> tuple[Any, list[Any]]:
        """Which symbols a function made, and its first two operands. Any other symbol stands in for its own."""
        made, operands = np.zeros(symbols.shape, bool), [symbols.copy(), symbols.copy()]
        numbers = self.tape.numbers(symbols)
        for number in np.unique(numbers[numbers > 0]):
            if (record := self.tape.records[number - 1]).function == function:
                made |= (own := numbers == number)
                for target, found in zip(operands, record.operands_at(fields_of(symbols[own])["origin"]), strict=False):
                    target[own] = found
        return made, operands

    def _terms_of_maximum(self, tops: Any) -> Any:
        """Their fingerprints, along a new first dimension. Some repeat, and a deep maximum is a term itself."""
        terms = tops[None]
        while terms.size <= _MOST_TERMS:
            made, operands = self._operands(terms, "max")
            if not made.any():
                break
            terms = np.concatenate([operands[0], operands[1][made.reshape(len(made), -1).any(1)]])
        return fingerprint_of(terms)

    def _is_among(self, x: Any, tops: Any) -> Any:
        return (self._terms_of_maximum(tops) == fingerprint_of(x)).any(0)

    def _has_a_one(self, terms: Any) -> Any:
        """Whether `exp(x - top)` is among the terms for every `x` that `top` is the maximum of."""
        is_exp, (gaps, _) = self._operands(terms, "exp")
        is_gap, (x, tops) = self._operands(gaps, "sub")
        if not (is_weight := is_exp & is_gap).any():
            return np.False_
        top = np.take_along_axis(tops, is_weight.argmax(0)[None], 0)[0, ...]
        is_weight &= fingerprint_of(tops) == fingerprint_of(top)
        covered = [((fingerprint_of(x) == each) & is_weight).any(0) for each in self._terms_of_maximum(top)]
        return np.all(covered, 0)
