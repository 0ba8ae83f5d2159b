"""Bessel functions of the orders 0 and 1, and Airy's Ai. Far out, each is a wave or an exponential, scaled."""

from __future__ import annotations

import math

from toroid.dialects.elem.special.basics import equals, exp, fit, log, sqrt
from toroid.dialects.elem.term import Term


def _times_power(value: Term, x: Term, order: int) -> Term:
    return value * x if order else value


def _waves(size: Term, order: int) -> tuple[Term, Term]:
    """J and Y beyond 5. The phase is shifted after the sine and cosine are taken, which keeps it exact."""
    sine, cosine, reciprocal = size.apply("sin"), size.apply("cos"), 1 / size
    cosine, sine = (sine - cosine, -sine - cosine) if order else (sine + cosine, sine - cosine)
    p, q, scale = fit(f"p{order}", reciprocal), fit(f"q{order}", reciprocal) * reciprocal, sqrt(reciprocal / math.pi)
    return (p * cosine - q * sine) * scale, (p * sine + q * cosine) * scale


def j(x: Term, order: int) -> Term:
    far = _waves(abs(x), order)[0]
    return (abs(x) <= 5).select(
        _times_power(fit(f"j{order}", x * x), x, order), (x < 0).select(-far, far) if order else far
    )


def y(x: Term, order: int) -> Term:
    first, regular = (_times_power(fit(f"{kind}{order}", x * x), x, order) for kind in "jy")
    singular = log(x) * first - 1 / x if order else log(x) * first
    return equals(x, 0).select(-math.inf, (x <= 5).select(regular + singular * (2 / math.pi), _waves(x, order)[1]))


def scaled_i(x: Term, order: int) -> Term:
    """Times exp(-|x|)."""
    size = abs(x)
    near = _times_power(fit(f"i{order}", size), size / (size + 1), order)
    value = (size <= 8).select(near, fit(f"i{order}_far", 1 / size) / sqrt(size))
    return value.apply("copysign", x) if order else value


def scaled_k(x: Term, order: int) -> Term:
    """Times exp(x)."""
    first, regular = (_times_power(fit(name, x * x), x, order) for name in (f"i{order}_near", f"k{order}"))
    near = regular + log(x / 2) * first + 1 / x if order else regular - log(x / 2) * first
    return equals(x, 0).select(math.inf, (x <= 2).select(near * exp(x), fit(f"k{order}_far", 1 / x) / sqrt(x)))


def airy_ai(x: Term) -> Term:
    root = sqrt(abs(x))
    phase, scale = abs(x) * root * (2 / 3), 1 / sqrt(root * math.pi)
    angle, reciprocal = phase - math.pi / 4, 1 / phase
    wave = fit("airy_p", reciprocal) * angle.apply("cos") - fit("airy_q", reciprocal) * angle.apply("sin")
    decay = equals(x, math.inf).select(math.nan, fit("airy_far", reciprocal) * exp(-phase) * 0.5)  # NaN, as in eager
    return ((x >= -4) & (x <= 2)).select(fit("airy", x), (x < 0).select(wave, decay) * scale)
