"""The gamma function's family: its logarithm, digamma, Hurwitz's zeta, and the incomplete ratios."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

from toroid.dialects.elem.special.basics import equals, exp, fit, is_whole, log, sqrt
from toroid.dialects.elem.special.error import erfc
from toroid.dialects.elem.term import Term, repeat

_EPSILON = 2.0**-53
_UNIFORM_FROM = 1e5
"""From this shape on, the incomplete gamma function's series are too slow, and an expansion in 1/a is exact enough."""
_MOST_STEPS = 5000


def _turn(x: Term) -> Term:
    """An angle that differs from pi x by a multiple of pi, without the error that pi x has far out."""
    return (x - x.apply("round")) * math.pi


def lgamma(x: Term) -> Term:
    size = abs(x)
    logarithm = log(size)
    core = fit("lgamma", (size < 1).select(size + 1, size)) * (size - 1)
    near = (size < 1).select(core * size - logarithm, core * (size - 2))
    far = (size - 0.5) * (logarithm - 1) + (math.log(math.tau) - 1) / 2 + fit("stirling", 1 / (size * size)) / size
    positive = (size < 4).select(near, far)
    reflected = -log(abs(_turn(x).apply("sin")) / math.pi) - logarithm - positive
    return ((x < 0) & (size < math.inf)).select(is_whole(x).select(math.inf, reflected), positive)


def digamma(x: Term) -> Term:
    start = (x < 0).select(1 - x, x)
    shifted = start + 4
    square = 1 / (shifted * shifted)
    value = log(shifted) - 0.5 / shifted + fit("digamma", square) * square
    for step in (3, 2, 1):
        value -= 1 / (start + step)
    value -= 1 / start
    reflected = value - _turn(x).apply("cos") * math.pi / _turn(x).apply("sin")
    return (x < 0).select(is_whole(x).select(math.nan, reflected), value)


@cache
def _bernoulli_over_factorial(n: int) -> Fraction:
    return -sum(_bernoulli_over_factorial(k) / math.factorial(n + 1 - k) for k in range(n)) or Fraction(n == 0)


def zeta(s: Term, q: Term) -> Term:
    """The first terms are summed, and the rest follow from the formula of Euler and Maclaurin."""
    pole = equals(s, 1) | (~(s < 1) & (q <= 0) & is_whole(q))
    # The limit at infinity is zero, but eager gives NaN.
    undefined = (s < 1) | ((q <= 0) & ~is_whole(s)) | (equals(s + q, math.inf) & (q > 1))
    total, base, _ = repeat(
        [s.like(0), q, s.like(0)],
        lambda _, base, steps: ((steps < 9) | (base < 10)) & ~(pole | undefined),
        lambda total, base, steps: [total + base.apply("pow", -s), base + 1, steps + 1],
    )
    power, factor, tail = base.apply("pow", -s), s / base, base / (s - 1) + 0.5
    for k in range(2, 26, 2):
        tail += factor * float(_bernoulli_over_factorial(k))
        factor *= (s + (k - 1)) * (s + k) / (base * base)
    return pole.select(math.inf, undefined.select(math.nan, equals(power, 0).select(total, total + power * tail)))


def _series(a: Term, x: Term, wanted: Term) -> Term:
    return repeat(
        [1 / a, 1 / a, a.like(1)],
        lambda total, term, k: wanted & (term > total * _EPSILON) & (k < _MOST_STEPS),
        lambda total, term, k: [total + (smaller := term * x / (a + k)), smaller, k + 1],
    )[0]


def _continued_fraction(a: Term, x: Term, wanted: Term) -> Term:
    """By Lentz's method."""

    def advance(value: Term, c: Term, d: Term, k: Term) -> list[Term]:
        numerator, denominator = k * (a - k), x - a + k * 2 + 1
        c, d = denominator + numerator / c, 1 / (denominator + numerator * d)
        return [value * c * d, c, d, k + 1]

    first = 1 / (x - a + 1)
    return repeat(
        [first, a.like(1e300), first, a.like(1)],
        lambda value, c, d, k: wanted & (abs(c * d - 1) > 2 * _EPSILON) & (k < _MOST_STEPS),
        advance,
    )[0]


def _uniform(a: Term, x: Term, sign: int) -> Term:
    """Temme's expansion: the upper ratio for the sign 1, and the lower for -1."""
    excess = (x - a) / a
    eta = sqrt((excess - excess.apply("log1p")).apply("max", 0) * 2).apply("copysign", excess)
    small, series = eta.apply("max", -0.2).apply("min", 0.2), a.like(0)
    for coefficient in (1 / 25515, -139 / 777600, 1 / 2835, 1 / 864, -2 / 135, 1 / 12, -1 / 3):
        series = series * small + coefficient
    series += ((small / 378 - 1 / 288) * small - 1 / 540) / a
    return erfc(eta * sqrt(a / 2) * sign) * 0.5 + exp(eta * eta * a * -0.5) / sqrt(a * math.tau) * series * sign


def _incomplete(a: Term, x: Term, *, upper: bool) -> Term:
    ordinary = (a > 0) & (a < _UNIFORM_FROM) & (x > 0) & (x < math.inf)
    below = x < a + 1
    tail = below.select(_series(a, x, ordinary & below), _continued_fraction(a, x, ordinary & ~below))
    tail *= exp(a * log(x) - x - lgamma(a))
    value = (~below if upper else below).select(tail, 1 - tail)
    value = (a < _UNIFORM_FROM).select(value, _uniform(a, x, 1 if upper else -1))
    full, empty = equals(a, 0) | equals(x, math.inf), equals(x, 0) | equals(a, math.inf)
    value = full.select(int(not upper), empty.select(int(upper), value))
    return ((a < 0) | (x < 0) | (equals(a, x) & full) | (equals(a, 0) & x.is_nan())).select(math.nan, value)


def igamma(a: Term, x: Term) -> Term:
    return _incomplete(a, x, upper=False)


def igammac(a: Term, x: Term) -> Term:
    return _incomplete(a, x, upper=True)
