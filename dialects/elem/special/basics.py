"""What the special functions are built from, and the arctangent."""

from __future__ import annotations

import math

from toroid.dialects.elem.special.coefficients import FITS
from toroid.dialects.elem.term import Term


def fit(name: str, x: Term) -> Term:
    """Outside the fit's interval the value means nothing, and is for the caller to leave out."""
    low, high, (first, *rest) = FITS[name]
    t, total = x.apply("fma", 2 / (high - low), (low + high) / (low - high)), x.like(first)
    for coefficient in rest:
        total = total.apply("fma", t, coefficient)
    return total


def exp(x: Term) -> Term:
    return x.apply("exp")


def log(x: Term) -> Term:
    return x.apply("log")


def sqrt(x: Term) -> Term:
    return x.apply("sqrt")


def equals(x: Term, value: Term | float) -> Term:
    return x.apply("eq", value)


def is_whole(x: Term) -> Term:
    return equals(x, x.apply("floor"))


def atan(x: Term) -> Term:
    size = abs(x)
    ratio = (size > 1).select(1 / size, size)
    angle = fit("atan", ratio * ratio) * ratio
    return (size > 1).select(math.pi / 2 - angle, angle).apply("copysign", x)
