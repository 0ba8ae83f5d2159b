"""The complementary error function and the inverses."""

from __future__ import annotations

import math

from toroid.dialects.elem.special.basics import equals, exp, fit, log, sqrt
from toroid.dialects.elem.term import Term


def _scaled(size: Term) -> Term:
    """exp(x**2) erfc(x) for x >= 0."""
    return equals(size, 0).select(1, fit("erfcx", 1 - 7.5 / (size + 3.75)) * 0.5 / (size + 0.5))


def _exp_of_square(size: Term, sign: int) -> Term:
    """With what rounding the square lost, which the exponential would magnify."""
    size = size.apply("min", 30)
    square = size * size
    return exp(square * sign) * (size.apply("fma", size, -square) * sign + 1)


def erfc(x: Term) -> Term:
    tail = _scaled(abs(x)) * _exp_of_square(abs(x), -1)
    return (x < 0).select(2 - tail, tail)


def erfcx(x: Term) -> Term:
    scaled = _scaled(abs(x))
    return (x < 0).select(_exp_of_square(abs(x), 1) * 2 - scaled, scaled)


def _inverse(x: Term, complement: Term) -> Term:
    """Given 1 - x**2 too, since near the ends x alone has lost it."""
    w = -log(complement)
    u = log(w)
    far = (u < 3.7).select(fit("erfinv_far", u), fit("erfinv_tail", u)) * sqrt(w)
    return x * (w < 6.25).select(fit("erfinv", w), equals(w, math.inf).select(w, far))


def erfinv(x: Term) -> Term:
    return _inverse(x, (1 - x) * (x + 1))


def ndtri(p: Term) -> Term:
    return _inverse(p * 2 - 1, p * 4 * (1 - p)) * math.sqrt(2)
