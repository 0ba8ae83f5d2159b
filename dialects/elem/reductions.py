"""The table of reductions: the identity of each, and how it combines two states.

A state is a tuple of values, most often of one. A reduction takes its inputs in any order, so its rule must be
associative and commutative; a scan needs only the first. An empty reduction gives the identity. Narrow floats
accumulate in f32.

- `max` and `min` return NaN if they meet one. On bool they are `any` and `all`.
- `max_at` and `min_at` take a value and a position, and keep the extreme value with its least position. NaN counts
  as the most extreme. `argmax` and `argmin` take only the value, and count the positions themselves.
- `welford` takes a mean, a sum of squared deviations from it, and a count.
- `softmax` takes a maximum `m` and a sum of `exp(x - m)`.
- Any other rule is written out; see `core/rules.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from xdsl.utils.exceptions import VerifyException

from toroid.dialects.core.dtypes import DType, Number
from toroid.dialects.core.rules import Rule, name_or_rule
from toroid.dialects.elem.combiner import combined_by, dtypes_after
from toroid.dialects.elem.term import Term

State = Sequence[Term]


@dataclass(frozen=True)
class Reduction:
    name: str
    combine: Callable[[State, State], State]
    """The first state comes before the second."""
    identity: Callable[[DType], Sequence[Number]]
    """Given the type of the first input."""
    arity: int = 1
    """How many inputs it takes."""
    ufunc: np.ufunc | None = None
    """NumPy's version, where the name is also that of the elementwise function that combines two values."""
    merger: str | None = None
    """The kind that joins two partial results, if that is another kind."""

    @property
    def locates(self) -> bool:
        """Whether a second result gives the position of the first."""
        return self.merger is not None

    @property
    def merged_by(self) -> Reduction:
        return self if self.merger is None else REDUCTIONS[self.merger]

    def result_dtypes(self, dtypes: Sequence[DType]) -> tuple[DType, ...]:
        return (*dtypes, DType.I64) if self.locates else tuple(dtypes)

    def identities(self, dtypes: Sequence[DType]) -> list[Number]:
        pairs = zip(self.identity(dtypes[0]), self.result_dtypes(dtypes), strict=True)
        return [dtype.convert(value) for value, dtype in pairs]

    def check(self, dtypes: Sequence[DType]) -> None:
        if len(dtypes) != self.arity:
            raise VerifyException(f"expected {self.arity} values for the kind {self.name}, found {len(dtypes)}")
        state = self.result_dtypes(dtypes)
        if dtypes_after(self.combine, state) != state:
            raise VerifyException(f"the kind {self.name} does not keep the types {', '.join(state)}")
        if any(not (d.is_float or math.isfinite(x)) for x, d in zip(self.identity(dtypes[0]), state, strict=True)):
            raise VerifyException(f"the identity of {self.name} does not fit the types {', '.join(state)}")

    def step(self, state: State, values: State, position: Callable[[], Term]) -> State:
        """Take in values that come after all those seen so far."""
        if not self.locates:
            return self.combine(state, values)
        best, value = state[0], values[0]
        keeps = value <= best if self.name == "argmax" else best <= value
        if best.dtype.is_float:
            keeps |= best.is_nan()
        return keeps.select(best, value), keeps.select(state[1], position())


def _plain(name: str, identity: Callable[[DType], Number], ufunc: np.ufunc) -> Reduction:
    return Reduction(name, lambda a, b: [a[0].apply(name, b[0])], lambda dtype: [identity(dtype)], ufunc=ufunc)


def _located(name: str, identity: Callable[[DType], Number]) -> tuple[Reduction, Reduction]:
    def combine(first: State, second: State) -> State:
        (a, a_at), (b, b_at) = first, second
        wins, ties = b < a if name == "max" else a < b, a.apply("eq", b)
        if a.dtype.is_float:
            wins, ties = wins | (a.is_nan() & ~b.is_nan()), ties | (a.is_nan() & b.is_nan())
        keeps = wins | (ties & (a_at < b_at))
        return keeps.select(a, b), keeps.select(a_at, b_at)

    pair = Reduction(f"{name}_at", combine, lambda dtype: [identity(dtype), DType.I64.highest], arity=2)
    return pair, replace(pair, name=f"arg{name}", identity=lambda d: [identity(d), 0], arity=1, merger=pair.name)


def _welford(first: State, second: State) -> State:
    (mean, squares, count), (other_mean, other_squares, other_count) = first, second
    total, gap = count + other_count, other_mean - mean
    share = total.apply("eq", 0).select(0, other_count / total)
    # The weight goes in before the second factor of the gap, whose square might overflow when the weight is zero.
    return mean + gap * share, squares + other_squares + gap * (count * share) * gap, total


def _softmax(first: State, second: State) -> State:
    (top, total), (other_top, other_total) = first, second
    # Equal infinities have no difference, but must weigh the same.
    scale = top.apply("eq", other_top).select(1, (-abs(top - other_top)).apply("exp"))
    rescaled = (top < other_top).select(total * scale + other_total, other_total * scale + total)
    return top.apply("max", other_top), rescaled


REDUCTIONS: Mapping[str, Reduction] = {
    reduction.name: reduction
    for reduction in (
        _plain("add", lambda dtype: 0, np.add),
        _plain("mul", lambda dtype: 1, np.multiply),
        _plain("max", lambda dtype: dtype.lowest, np.maximum),
        _plain("min", lambda dtype: dtype.highest, np.minimum),
        _plain("xor", lambda dtype: 0, np.bitwise_xor),
        *_located("max", lambda dtype: dtype.lowest),
        *_located("min", lambda dtype: dtype.highest),
        Reduction("welford", _welford, lambda dtype: [0, 0, 0], arity=3),
        Reduction("softmax", _softmax, lambda dtype: [-math.inf, 0], arity=2),
    )
}


def reduction_named(kind: str, *, may_locate: bool = True) -> Reduction:
    """A row of the table, or the reduction by a rule."""
    if isinstance(rule := name_or_rule(kind), Rule):
        return Reduction(rule, partial(combined_by, rule), lambda dtype: rule.identity, arity=len(rule.identity))
    allowed = [key for key, reduction in REDUCTIONS.items() if may_locate or not reduction.locates]
    if kind not in allowed:
        raise VerifyException(f"unknown kind '{kind}'; expected one of {', '.join(allowed)}")
    return REDUCTIONS[kind]
