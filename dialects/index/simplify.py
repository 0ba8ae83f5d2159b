"""Simplify an index with what is known of its names.

Each rule is one identity with one side condition. None adds a division or a modulo.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

from toroid.dialects.index.expr import ZERO, Atom, Call, Expr
from toroid.dialects.index.ranges import Bounds, Ranges

Rule = Callable[[Call, Ranges], Expr | None]

_LARGEST = 1 << 62


def simplify(expr: Expr, ranges: Ranges) -> Expr:
    """An expression equal to `expr` wherever `ranges` hold."""
    if not expr.has_calls:
        return expr
    if (known := ranges.simplified.get(expr)) is None:
        known = ranges.simplified[expr] = _remembered(expr, ranges.about(expr), ranges.facts)
    return known


@lru_cache(maxsize=1 << 14)
def _remembered(expr: Expr, bounds: Bounds, facts: tuple[Expr, ...]) -> Expr:
    """Passes meet one division in many nests and sums. Each starts afresh, so no answer depends on earlier ones."""
    ranges = Ranges(dict(bounds), facts)
    if expr.atom is not None:
        return _simplify(expr, ranges)
    ranges.simplified[expr] = expr
    return _recombine(expr.map_atoms(lambda atom: simplify(Expr.of(atom), ranges)), ranges)


def _simplify(expr: Expr, ranges: Ranges) -> Expr:
    if not expr.has_calls:
        return expr
    if expr not in ranges.simplified:
        ranges.simplified[expr] = expr
        result = expr.map_atoms(lambda atom: _simplify_atom(atom, ranges))
        ranges.simplified[expr] = _recombine(result, ranges)
    return ranges.simplified[expr]


def _simplify_atom(atom: Atom, ranges: Ranges) -> Expr:
    if isinstance(atom, str):
        return Expr.of(atom)
    left, right = _simplify(atom.left, ranges), _simplify(atom.right, ranges)
    if atom.divides and right.constant is not None and right.constant <= 0:
        return Expr.of(atom)  # unreachable code: its ranges contradict each other
    if (left, right) != (atom.left, atom.right):
        return _simplify(atom.rebuilt(left, right), ranges)
    for rule in _DIVISION_RULES if atom.divides else (decided_extreme,):
        if (result := rule(atom, ranges)) is not None:
            return _simplify(result, ranges)
    return Expr.of(atom)


def decided_extreme(call: Call, ranges: Ranges) -> Expr | None:
    """min(a, b) = a and max(a, b) = b, if a <= b."""
    for small, large in ((call.left, call.right), (call.right, call.left)):
        if ranges.proves(large - small):
            return small if call.kind == "min" else large
    return None


def known_quotient(call: Call, ranges: Ranges) -> Expr | None:
    """a floordiv d = k and a mod d = a - k*d, if k*d <= a < (k + 1)*d."""
    low = ranges.interval(call.left)[0]
    k = int(low // call.right.constant) if call.right.constant and math.isfinite(low) else 0
    rest = call.left - call.right * k
    if not ranges.within(rest, call.right):
        return None
    return Expr.of(k) if call.kind == "floordiv" else rest


def whole_multiples(call: Call, ranges: Ranges) -> Expr | None:
    """(q*d + r) floordiv d = q + r floordiv d, and (q*d + r) mod d = r mod d, for a divisor like n + 1."""
    quotient, rest = _split_axis_multiples(call.left, call.right, ranges)
    if quotient == 0:
        return None
    return quotient + rest // call.right if call.kind == "floordiv" else rest % call.right


def small_remainder(call: Call, ranges: Ranges) -> Expr | None:
    """(g*q + r) floordiv (g*d) = q floordiv d, and (g*q + r) mod (g*d) = g*(q mod d) + r, if 0 <= r < g."""
    for factor in _factors(call, ranges):
        divisor = call.right.divided_exactly(factor)
        quotient, rest = _split_axis_multiples(call.left, factor, ranges)
        if factor.constant:
            quotient, rest = (
                quotient + rest.offset // factor.constant,
                rest - rest.offset + rest.offset % factor.constant,
            )
        if divisor is not None and quotient != 0 and ranges.within(rest, factor):
            return quotient // divisor if call.kind == "floordiv" else quotient % divisor * factor + rest
    return None


def nested_division(call: Call, ranges: Ranges) -> Expr | None:
    """(a floordiv b + c) floordiv d = (a + b*c) floordiv (b*d), if nothing overflows."""
    if call.kind == "floordiv":
        for inner, scale, rest in _calls_in(call.left):
            if inner.kind == "floordiv" and scale == 1:
                left, right = inner.left + inner.right * rest, inner.right * call.right
                if (rest in (-1, 0, 1) or _fits(left, ranges)) and (_is_small(right) or _fits(right, ranges)):
                    return left // right
    return None


def nested_modulo(call: Call, ranges: Ranges) -> Expr | None:
    """(s*(a mod b) + c) mod d = (s*a + c) mod d, if d divides s*b and nothing overflows."""
    if call.kind == "mod":
        for inner, scale, rest in _calls_in(call.left):
            if inner.kind == "mod" and (scale * inner.right).divided_exactly(call.right) is not None:
                left = scale * inner.left + rest
                if scale in (1, -1) or _fits(left, ranges):
                    return left % call.right
    return None


def undivided(condition: Expr, ranges: Ranges) -> Expr:
    """The same condition, multiplied out if it compares a quotient: `i floordiv 6 < 3` is `i < 18`."""
    for call in (atom for atom in condition.atoms() if isinstance(atom, Call) and atom.kind == "floordiv"):
        (sign, rest), divisor = condition.split(call), call.right.constant or 0
        if divisor > 0 and sign in (1, -1):
            whole = sign * call.left + rest * divisor + (0 if sign == 1 else divisor - 1)
            return undivided(whole, ranges) if _fits(whole, ranges) else condition
    return condition


def _fits(expr: Expr, ranges: Ranges) -> bool:
    """Whether it is certain to fit in a word, with room to spare."""
    return max(map(abs, ranges.interval(expr))) < _LARGEST


def _is_small(expr: Expr) -> bool:
    """Whether it is a modest constant, or that times a product of sizes, as a stride is."""
    return len(expr.terms) <= 1 and all(abs(coefficient) < 1 << 20 for _, coefficient in expr.terms)


def divided_modulo(call: Call, ranges: Ranges) -> Expr | None:
    """(a mod (d*e)) floordiv d = (a floordiv d) mod e: the form in which digits recombine."""
    inner = call.left.atom
    if call.kind != "floordiv" or not isinstance(inner, Call) or inner.kind != "mod":
        return None
    count = inner.right.divided_exactly(call.right)
    return None if count is None else (inner.left // call.right) % count


_DIVISION_RULES: tuple[Rule, ...] = (
    known_quotient,
    whole_multiples,
    small_remainder,
    nested_division,
    nested_modulo,
    divided_modulo,
)


def _recombine(expr: Expr, ranges: Ranges) -> Expr:
    """d*(a floordiv d) + a mod d = a, and d*((a floordiv d) mod e) + a mod d = a mod (d*e)."""
    for low, scale, rest in _calls_in(expr):
        if low.kind != "mod":
            continue
        quotient = _simplify(low.left // low.right, ranges)
        for high, high_scale, others in _calls_in(rest):
            if high_scale != scale * low.right:
                continue
            if high in quotient.atoms() and quotient.split(high)[0] == 1:
                carried = quotient - Expr.of(high)
                return _simplify(others + scale * low.left - high_scale * carried, ranges)
            if high.kind == "mod" and _simplify(quotient % high.right, ranges).atom == high:
                return _simplify(others + scale * (low.left % (low.right * high.right)), ranges)
    return expr


def _calls_in(expr: Expr) -> Iterator[tuple[Call, Expr, Expr]]:
    """Each way to write `expr` as `scale * call + rest`."""
    for atom in dict.fromkeys(expr.atoms()):
        if isinstance(atom, Call):
            yield atom, *expr.split(atom)


def _axis_strides(expr: Expr, ranges: Ranges) -> dict[Expr, Expr]:
    """The terms that mention an axis, as a map from their axis part to their size part."""
    strides: dict[Expr, Expr] = {}
    for monomial, coefficient in expr.terms:
        moving = tuple(atom for atom in monomial if not Expr.of(atom).names.isdisjoint(ranges.bounds))
        if moving:
            fixed = tuple(atom for atom in monomial if atom not in moving)
            key = Expr.from_terms([(moving, 1)])
            strides[key] = strides.get(key, ZERO) + Expr.from_terms([(fixed, coefficient)])
    return strides


def _split_axis_multiples(expr: Expr, divisor: Expr, ranges: Ranges) -> tuple[Expr, Expr]:
    quotient = ZERO
    for axis, stride in _axis_strides(expr, ranges).items():
        if (steps := stride.divided_exactly(divisor)) is not None:
            quotient += axis * steps
    return quotient, expr - quotient * divisor


def _factors(call: Call, ranges: Ranges) -> list[Expr]:
    """Likely common factors of the divisor and the larger strides."""
    strides = _axis_strides(call.left, ranges).values()
    content = math.gcd(*(coefficient for _, coefficient in call.right.terms))
    numbers = {math.gcd(content, coefficient) for _, coefficient in call.left.terms} - {1}
    symbolic = [stride for stride in strides if stride.constant is None]
    return [*symbolic, *map(Expr.of, sorted(numbers, reverse=True))]
