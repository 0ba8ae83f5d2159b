"""Orthogonal polynomials, by their recurrences. The degree is truncated, and a negative one gives zero."""

from __future__ import annotations

from collections.abc import Callable

from toroid.dialects.elem.special.basics import atan, equals, sqrt
from toroid.dialects.elem.term import Term, repeat

_LONGEST_CHEBYSHEV = 64

Recurrence = Callable[[Term, Term, Term], Term]
"""From a degree k and the values at k - 1 and k, the value at k + 1."""


def _climbed(n: Term, first: Term, following: Recurrence) -> Term:
    """`first` is the value at the degree one. A value that has overflowed to NaN stays so, and ends the climb."""
    n = n.apply("trunc")
    _, _, value = repeat(
        [n.like(1), n.like(1), first],
        lambda k, before, now: (k < n) & ~now.is_nan(),
        lambda k, before, now: [k + 1, now, following(k, before, now)],
    )
    return (n > 0).select(value, equals(n, 0).cast(n.dtype))


def chebyshev(x: Term, n: Term, first: Term) -> Term:
    """Each of the four kinds has this recurrence, and its own value at the degree one."""
    n, size = n.apply("trunc"), abs(x)
    closed = (n > _LONGEST_CHEBYSHEV) & (size <= 1)
    sine = sqrt((1 - size) * (size + 1))
    angle = atan(sine / size) * n
    slope = equals(size, 1).select(n, angle.apply("sin") / sine)
    sign = x.like(1).apply("copysign", x)
    value = angle.apply("cos") + (first - x) * sign * slope
    value = equals(n.apply("mod", 2), 1).select(value * sign, value)
    return closed.select(value, _climbed(closed.select(0, n), first, lambda k, before, now: (x + x) * now - before))


def legendre(x: Term, n: Term) -> Term:
    return _climbed(n, x, lambda k, before, now: ((k + k + 1) * x * now - k * before) / (k + 1))


def laguerre(x: Term, n: Term) -> Term:
    return _climbed(n, 1 - x, lambda k, before, now: ((k + k + 1 - x) * now - k * before) / (k + 1))


def hermite(x: Term, n: Term, scale: Term) -> Term:
    """The scale is 2 for the physicists' kind, and 1 for the probabilists'."""
    return _climbed(n, x * scale, lambda k, before, now: (x * now - k * before) * scale)
